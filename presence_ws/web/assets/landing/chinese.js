export default {
  // Both pages
  Dashboard: "控制台",
  "Put the count on your page": "把人数放到你的页面",
  Copy: "复制",
  Copied: "已复制",
  Selected: "已选中",
  watching: "人在看",

  // Welcome
  "Your presence server is running": "在线人数服务已启动",
  "Two lines show how many people are on a page. Rooms need no creating.":
    "两行代码即可显示页面在线人数，房间无需预先创建。",
  "For a room to try here, start the server with": "想在这里试用演示房间，启动时请加上",

  // The stage
  "presence-ws demo": "presence-ws 演示",
  "watching now": "人正在观看",
  "Open this page in another browser, or a private window, and watch it change.":
    "用另一个浏览器或无痕窗口打开本页，人数会立即变化。",
  "Last 5 minutes": "最近 5 分钟",
  "Total viewers": "累计观众",
  Like: "点赞",
  "Likes that may not have been counted: {likes}.": "有 {likes} 个赞可能没有计入。",
  "The host has hidden this room's count.": "主播隐藏了本房间的人数。",
  "Every viewer here is a real connection to your server.":
    "这里的每位观众都是真实的连接。",

  // Conditions and refusals
  Live: "直播中",
  Delayed: "有延迟",
  Connecting: "连接中",
  Reconnecting: "重连中",
  "Not connected": "已断开",
  "The server is catching up, so these figures may be out of date.":
    "服务器正在追赶进度，数字可能已过时。",
  "The connection was lost.": "连接已中断。",
  "These are the last known figures.": "当前显示的是最后一次收到的数字。",
  "{cause} {age}": "{cause}{age}",
  "{text} Reason: “{reason}”.": "{text}原因：“{reason}”。",
  "The server refused: {message}.": "服务器拒绝了请求：{message}。",
  "You are banned from this room.": "你已被禁止进入本房间。",
  "You were removed from this room.": "你已被移出本房间。",
  "You joined on another device, so this one has left.": "你已在另一台设备上进入，本设备已退出。",
  "This room is full. You will get in when a seat is free.": "房间已满，有空位时会自动进入。",
  "A room cannot have this name.": "房间不能使用这个名称。",
  "This server does not let guests in here.": "本服务器不允许游客进入这里。",
  "This server does not allow pages from this address.": "本服务器不允许来自这个网址的页面连接。",
  "The server is busy. Trying again.": "服务器繁忙，正在重试。",
  "The server is full. Trying again.": "服务器已满，正在重试。",
  "The server is restarting.": "服务器正在重启。",
  "There were too many requests from your address. Trying again.": "你的 IP 请求过多，稍后自动重试。",
  "There are too many connections from your address. Trying again.":
    "你的 IP 连接过多，稍后自动重试。",
  "The server cannot be reached. Trying again.": "无法连接服务器，正在重试。",

  // The lobby
  "Pick a room": "选个房间",
  "Busiest first, as people come and go.": "按热度实时排序。",
  "Name your room": "给房间起个名字",
  "Open room": "开个房间",
  "{count} watching": "{count} 人在看",
  Empty: "暂无观众",
  "Be the first": "来做第一位观众",
  Likes: "点赞数",
  "Live music": "音乐现场",
  "Game night": "游戏之夜",
  "Study hall": "自习室",
  "Table for two": "双人小桌",
  "2 seats, and a line": "2 个座位，满员排队",
  "Match day": "比赛日",
  "On the road": "在路上",

  // A room
  "All rooms": "全部房间",
  "New tab as someone else": "在新标签页以另一个身份进入",
  "In this room": "房间成员",
  "Raise hand": "举手",
  "Hand raised": "已举手",
  You: "我",
  Away: "暂离",
  "and {count} more": "还有 {count} 人",
  "Share this page to have company.": "把本页链接发给朋友，一起来看。",
  joined: "来了",
  "Your name": "你的昵称",
  Save: "保存",
  "A name needs 1 to 24 characters that can be seen.": "昵称需要 1 到 24 个可见字符。",
  "Your name was not changed. Try again in a moment.": "昵称未能修改，请稍后再试。",
  "Only the newest {count} people are listed, so nobody would see your hand.":
    "列表只显示最新加入的 {count} 人，别人看不到你举手。",

  // The waiting line
  "Only two fit. Open more tabs as someone else to see the line.":
    "这里只能坐两个人。多开几个标签页以其他身份进入，就能看到排队。",
  "In line": "排队中",
  "your place in line": "你的排队位次",
  "People in line": "排队人数",
  "This room is full. Keep this page open, and you will get in by turn.":
    "房间已满。请保持本页打开，轮到你时会自动进入。",
  "You will see who is here when you get in.": "进入房间后即可看到成员。",

  // A visitor's first name
  "{mood} {animal}": "{mood}{animal}",
  Brave: "勇敢的",
  Calm: "淡定的",
  Happy: "开心的",
  Lucky: "幸运的",
  Quick: "敏捷的",
  Sleepy: "犯困的",
  Witty: "机智的",
  Fox: "狐狸",
  Koala: "考拉",
  Otter: "水獭",
  Panda: "熊猫",
  Rabbit: "兔子",
  Tiger: "老虎",
  Whale: "鲸鱼",
};
