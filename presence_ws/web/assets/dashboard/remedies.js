// Each `code` of a refusal, as what happened and what to do about it.
import { t } from "../language.js";

function aboutAccess() {
  return {
    token_required: [
      t("Not signed in"),
      t("Give the page a token, or open the room to guests with --guest-room."),
    ],
    token_invalid: [
      t("The token is not valid"),
      t("Sign it with the server's key, and check in Health that all nodes have that key."),
    ],
    token_expired: [
      t("The token has expired"),
      t("Let the page fetch a new token, with token-url or a function. Check the signer's clock."),
    ],
    keys_unavailable: [
      t("The token could not be checked"),
      t("Check that the node can reach --jwks-url."),
    ],
    origin_forbidden: [t("This website is not allowed"), t("Add its address to --origin.")],
    room_forbidden: [
      t("Not allowed in this room"),
      t("Name the room in their token's rooms, or add it to --user-room."),
    ],
    members_forbidden: [
      t("May not see the members"),
      t("They must be signed in, and the room must be in --members-room."),
    ],
    watch_forbidden: [
      t("May not watch this"),
      t("Name the users in their token's watch, or add the ranking to --top-rooms."),
    ],
    key_out_of_scope: [t("The key is for other rooms"), t("Make a key that can read this room.")],
  };
}

function aboutRules() {
  return {
    kicked: [t("Kicked"), t("They can come back by reloading the page.")],
    banned: [t("Banned"), t("Lift the ban, or wait for it to end.")],
    replaced: [
      t("Entered on another device"),
      t("To allow both, raise the number of devices in the room's policy."),
    ],
    room_full: [t("Room full"), t("Add seats in the room's policy, or turn on its waiting line.")],
    rate_limited: [
      t("Too many requests"),
      t("If this hits many people at once, set --trusted-proxy or raise --address-rate."),
    ],
    too_many_connections: [
      t("Too many open pages"),
      t("Have them close some, or raise --max-per-user or --max-per-address."),
    ],
    too_many_subscriptions: [
      t("The page follows too much"),
      t("Make it leave the rooms and users that it no longer shows."),
    ],
  };
}

function aboutTheServer() {
  return {
    node_full: [t("The node is full"), t("Add a node, or raise --max-connections.")],
    overloaded: [t("The server is too busy"), t("Pages try again. If it lasts, add CPU.")],
    store_unavailable: [t("Redis is away or full"), t("Pages try again. Health gives the cause.")],
    restarting: [t("A node restarted"), t("Nothing to do: pages reconnect.")],
  };
}

function aboutTheRequest() {
  const malformed = [t("The page sent a bad value"), t("Correct what the details name.")];
  const broken = [
    t("The connection was garbled"),
    t("A few are normal. If there are many, test the proxy with presence-ws check."),
  ];
  const slow = [t("The connection was too slow"), t("A few are normal: pages reconnect.")];
  return {
    bad_room: malformed,
    bad_guest: malformed,
    bad_viewer: malformed,
    bad_query: malformed,
    bad_body: malformed,
    bad_request: broken,
    bad_handshake: broken,
    bad_frame: broken,
    request_timeout: slow,
    slow_reader: slow,
    body_too_large: [t("The message is too large"), t("Make the page send less at once.")],
    headers_too_large: [
      t("The headers are too large"),
      t("Shorten the token, or have the proxy drop cookies."),
    ],
    upgrade_required: [
      t("The WebSocket did not get through"),
      t("Have the proxy pass the Upgrade header, and test it with presence-ws check."),
    ],
    not_found: [t("Wrong address"), t("Check the page's server address and the proxy's path.")],
  };
}

export function explainRefusal(code) {
  const all = { ...aboutAccess(), ...aboutRules(), ...aboutTheServer(), ...aboutTheRequest() };
  const [reason = code, remedy] = all[code] ?? [];
  return { reason, remedy };
}
