// A show's attendance on paper: every row, the filter if there is one, and lines to sign on.
import { h, replace } from "../../dom.js";
import { t } from "../../language.js";
import { toast, whileBusy } from "../actions.js";
import { dateTime, number } from "../format.js";
import { gapText, isLoss, whyPartial } from "../gaps.js";
import { visible } from "../names.js";
import { session } from "../session.js";
import { table } from "../widgets.js";

// The browser's own Print does not wait for a request, so this many rows are always at hand.
const ROWS_AT_HAND = 500;
const MOST_ROWS = 10000;
const TRIES = 3;

function signature() {
  const lines = [t("Host"), t("Signature"), t("Date")].map((label) => h("p", {}, label));
  return h("div", { class: "signature" }, lines);
}

export class Printout {
  element = h("section", { class: "printout" });
  /** How much of the list its feed should load. */
  rowsNeeded = ROWS_AT_HAND;

  /** `report` and `list` are the feeds of the show and of its attendance. */
  constructor(signal, { room, report, list, columns, expiryNotice }) {
    Object.assign(this, { signal, room, report, list, columns, expiryNotice });
    addEventListener("beforeprint", () => replace(this.element, this.#content()), { signal });
    addEventListener("afterprint", () => replace(this.element), { signal });
  }

  button() {
    const fail = (error) => toast(`${t("Print")}: ${error.message}`, { isFailure: true });
    const onclick = () => whileBusy(button, () => this.#print().catch(fail));
    const button = h("button", { onclick }, t("Print"));
    return button;
  }

  async #print() {
    if (this.list.data?.total > MOST_ROWS) {
      const n = number(MOST_ROWS);
      throw new Error(t("Over {n} people are too many to print. Filter, or download.", { n }));
    }
    this.rowsNeeded = MOST_ROWS;
    await this.#loadBoth().finally(() => (this.rowsNeeded = ROWS_AT_HAND));
    if (!this.signal.aborted) print();
  }

  /** While a show goes on, the figures and the list agree only if they are of one moment. */
  async #loadBoth() {
    const { report, list } = this;
    for (let tries = 0; tries < TRIES; tries++) {
      await Promise.all([report.reload(), list.reload()]);
      if (report.error || list.error) throw report.error ?? list.error;
      if (report.data?.isOver || report.data?.complete_at === list.data?.complete_at) return;
    }
  }

  /** Why this cannot pass for the whole list. It then has no lines to sign on. */
  #shortfall(show, list) {
    if (!list) return t("The list could not be loaded.");
    if (show.hasNoVisits) return t("Names are no longer kept for this show");
    const n = number(list.items.length);
    return (
      list.next && t("Only the first {n} are listed. The page's Print button lists all.", { n })
    );
  }

  /** Its head repeats on each page. `footer` is a row too, so a signed page says what it is of. */
  #table(show, { items, filter }, footer) {
    const rank = { title: "#", kind: "rank", cell: (row) => number(row.rank) };
    const columns = [rank, ...this.columns];
    const rows = items.map((item, index) => ({ ...item, rank: index + 1 }));
    const subject = [visible(this.room), show.title, dateTime(show.started_at), filter];
    const wideRow = (tag, kind, content) =>
      h("tr", { class: kind }, h(tag, { colspan: columns.length }, content));
    const element = table(columns, rows);
    element.tHead.prepend(wideRow("th", "subject", subject.filter(Boolean).join(" · ")));
    element.tBodies[0].append(wideRow("td", "closing", footer));
    return element;
  }

  #content() {
    const [show, list] = [this.report.data, this.list.data];
    if (!show) return null;
    const shortfall = this.#shortfall(show, list);
    const title = h("h2", {}, t("Attendance"));
    if (!list) return [title, h("p", { class: "notice" }, shortfall)];

    const counts = { n: number(list.total), all: number(show.total), filter: list.filter };
    const time = dateTime(list.complete_at);
    const isFinal = show.isOver && Date.parse(list.complete_at) >= Date.parse(show.ended_at);
    const notices = [
      shortfall,
      !isFinal && t("Not final: counted up to {time}.", { time }),
      this.expiryNotice(show),
      whyPartial(list),
      // Nobody could attend while no server ran.
      ...(list.gaps ?? []).filter((gap) => !isLoss(gap)).map(gapText),
    ];
    const printed = t("Printed {time}.", { time: dateTime(session.now()) });
    return [
      title,
      h(
        "p",
        {},
        list.filter ? t("{n} of {all}, filtered: {filter}", counts) : t("{n} in all", counts),
      ),
      notices.filter(Boolean).map((notice) => h("div", { class: "notice" }, notice)),
      this.#table(show, list, [
        h("p", { class: "hint" }, t("Active time leaves out the time spent away."), " ", printed),
        !shortfall && signature(),
      ]),
    ];
  }
}
