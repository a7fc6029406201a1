export default {
  // Welcome and demo pages
  Dashboard: "控制台",
  "Your presence server is running": "在线人数服务已启动",
  "Two lines show how many people are on a page. Rooms need no creating.":
    "两行代码即可显示页面在线人数，房间无需预先创建。",
  "For a room to try here, start the server with": "想在这里试用演示房间，启动时请加上",
  "Put the count on your page": "把在线人数放到你的页面上",
  Copy: "复制",
  Copied: "已复制",
  Selected: "已选中",
  watching: "人在看",
  "watching now": "人正在观看",
  "Open this page in another browser, or a private window, and watch it change.":
    "用另一个浏览器或无痕窗口打开本页，人数会立即变化。",
  "Last 5 minutes": "最近 5 分钟",
  "Total viewers": "累计观众",
  Like: "点赞",
  Live: "直播中",
  Connecting: "连接中",
  Closed: "已断开",
};
