import { roomHandle } from "../join.js";
import { attachStyled, COMMON_ATTRIBUTES, create, PresenceElement } from "./base.js";

const DEFAULT_MAX = 5;
const STYLE = /* css */ `
  div {
    display: inline-flex;
    flex-wrap: wrap;
    gap: var(--presence-gap, 0.25em);
    vertical-align: middle;
    font-size: var(--presence-size, 2em);
  }
  span {
    display: inline-grid;
    place-items: center;
    min-width: 2.5em;
    height: 2.5em;
    border-radius: 9em;
    font-size: 0.4em;
    color: #fff;
  }
  img {
    width: 2.5em;
    height: 2.5em;
    border-radius: inherit;
    object-fit: cover;
  }
  [part~="away"] {
    filter: grayscale(1);
    opacity: 0.7;
  }
  [part~="more"] {
    min-width: 1.5em;
    padding: 0 0.5em;
    color: inherit;
    background: #8884;
  }
`;

const textOr = (value, fallback) => (typeof value === "string" && value.trim()) || fallback;

/** A flag or an accented letter is several code points. Firefox before 125 cannot tell. */
function firstLetter(word) {
  const [first] = Intl.Segmenter ? new Intl.Segmenter().segment(word) : word;
  return first.segment ?? first;
}

function initials(name) {
  return name.split(/\s+/, 2).map(firstLetter).join("").toUpperCase();
}

function drawMember(viewer, info, status, statusLabel) {
  const name = textOr(info?.name, viewer);
  const title = status === "away" ? `${name} (${statusLabel})` : name;
  const face = create("span", {
    part: `member ${status}`,
    role: "img",
    "aria-label": title,
    title,
  });
  let hue = 0;
  for (const letter of viewer) hue = (hue * 31 + letter.codePointAt() * 47) % 360;
  face.style.background = `hsl(${hue} 50% 33%)`;
  const showInitials = () => (face.textContent = initials(name));
  const src = textOr(info?.avatar);
  if (/^https?:/i.test(src)) {
    const image = create("img", { part: "avatar", alt: "", referrerpolicy: "no-referrer", src });
    image.onerror = showInitials;
    face.append(image);
  } else {
    showInitials();
  }
  return face;
}

export class MembersElement extends PresenceElement {
  static observedAttributes = [...COMMON_ATTRIBUTES, "room", "observe", "max"];
  event = "members";
  #strip = attachStyled(this, STYLE, create("div", { part: "list" }));
  #max;

  subscribe(options, isFresh) {
    const room = this.getAttribute("room");
    this.#max = Math.max(this.getAttribute("max"), 0) || DEFAULT_MAX;
    // It shows no count, so it needs no more of them than a compact one.
    return room && roomHandle(room, { ...options, members: this.#max, coarse: "count" }, isFresh);
  }

  render(message) {
    const shown = message?.items?.slice(0, this.#max) || [];
    const faces = shown.map(({ viewer, info, status }) => {
      const label = this.label(status);
      const look = JSON.stringify([viewer, info, status, label]);
      // A face that is drawn again would flicker, and ask again for a picture that failed to load.
      const face =
        [...this.#strip.children].find((each) => each.look === look) ||
        drawMember(viewer, info, status, label);
      face.look = look;
      return face;
    });
    const others = message?.users - shown.length;
    if (others > 0) {
      faces.push(create("span", { part: "more" }, `+${this.numberFormat(true).format(others)}`));
    }
    this.#strip.replaceChildren(...faces);
    if (!this.getAttribute("role")) this.setAttribute("role", "group");
  }
}
