// What a browser's tabs tell one another.
import { changed } from "./changes.js";
import { PREFIX, randomId } from "./storage.js";

const NOTE = "tab:";
// A tab that crashed cannot take its note back. Hidden tabs renew theirs once a minute.
const NOTE_MINUTES = 2;

/** Writing the same value again wakes no other tab. */
const thisMinute = () => Math.floor(Date.now() / 60000);

export const pageStorage = {
  read(key) {
    try {
      return localStorage[PREFIX + key];
    } catch {} // The browser blocks storage.
  },

  write(key, value) {
    try {
      if (value) localStorage[PREFIX + key] = value;
      else delete localStorage[PREFIX + key];
    } catch {} // The browser blocks storage, or it is full.
  },
};

function readNotes() {
  const places = [];
  try {
    for (const key of Object.keys(localStorage)) {
      if (!key.startsWith(PREFIX + NOTE)) continue;
      const [minute, ...theirs] = localStorage[key].split("\n");
      if (thisMinute() - minute <= NOTE_MINUTES) places.push(...theirs);
      else delete localStorage[key];
    }
  } catch {} // The browser blocks storage.
  return places;
}

export function watchTabs() {
  const ownNote = NOTE + randomId();
  let channel;
  const tabs = {
    /** What other tabs have said of who is signed in, until somebody takes it from here. */
    news: [],

    tell: (message) => channel?.postMessage(message),

    /** Replaces this tab's note of where it is signed in. Returns those of all tabs. */
    exchangePlaces(places) {
      pageStorage.write(ownNote, places.length && [thisMinute(), ...places].join("\n"));
      return readNotes();
    },

    withdrawPlaces: () => pageStorage.write(ownNote),
  };
  try {
    channel = new BroadcastChannel(PREFIX + "users");
    channel.onmessage = ({ data }) => {
      tabs.news.push(data);
      changed();
    };
  } catch {} // The browser blocks it with storage, or is Safari before 15.4.
  return tabs;
}
