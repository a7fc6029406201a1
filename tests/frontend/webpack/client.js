import { configure, join } from "presence-ws";

Object.assign(window, { configure, join });
