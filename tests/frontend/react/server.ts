import { renderToString } from "react-dom/server";
import { app } from "./App";

export const render = () => renderToString(app);
