// Saving what is on the screen as a file.
import { h } from "../dom.js";
import { toast, whileBusy } from "./actions.js";
import { download } from "./api.js";
import { icon } from "./icons.js";
import { session } from "./session.js";

const FORMATS = { csv: "CSV", xlsx: "Excel" };

/** A time in an answer, as part of a file's name. */
export const fileTime = (time) => time.slice(0, 16).replace(":", "");

/**
 * A button for each format. `source()` gives the path, the query and the file's name at the time
 * of the click. `label` tells apart the files of one card.
 */
export function downloadButtons(source, label) {
  function button([format, text]) {
    const title = label ? `${label} ${text}` : text;
    const save = async () => download(format, ...source());
    function fail({ message, detail = "" }) {
      toast(`${title}: ${message} ${detail}`, { isFailure: true });
    }
    const onclick = () => whileBusy(element, () => save().catch(fail));
    const element = h("button", { class: "quiet", "aria-label": title, onclick }, text);
    return element;
  }
  const attributes = { class: "downloads", hidden: !session.current.history };
  return h("div", attributes, icon("download"), label, Object.entries(FORMATS).map(button));
}
