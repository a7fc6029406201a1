export * from "./presence.js";
export * from "./attributes.js";
