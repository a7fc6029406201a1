import { renderToString } from "vue/server-renderer";
import { app } from "./App";

export const render = () => renderToString(app);
