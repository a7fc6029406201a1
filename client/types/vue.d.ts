import type { HTMLAttributes, PublicProps } from "vue";
import type { CountAttributes, MembersAttributes, StatusAttributes } from "./attributes.js";
import type { RoomError } from "./presence.js";

export * from "./index.js";

type ElementProps<Attributes> = HTMLAttributes &
  Attributes & {
    /** Vue's checker reads `token-url` in a template as this. */
    tokenUrl?: string | null;
    onPresenceError?: (event: CustomEvent<RoomError>) => void;
  };

/** Vue checks a template's tag against the `$props` of a component of that name. */
type Checked<Attributes> = new () => HTMLElement & {
  $props: ElementProps<Attributes> & PublicProps;
};

declare module "vue" {
  interface GlobalComponents {
    "presence-count": Checked<CountAttributes>;
    "presence-members": Checked<MembersAttributes>;
    "presence-status": Checked<StatusAttributes>;
  }

  // For JSX.
  interface IntrinsicElementAttributes {
    "presence-count": HTMLAttributes & CountAttributes;
    "presence-members": HTMLAttributes & MembersAttributes;
    "presence-status": HTMLAttributes & StatusAttributes;
  }
}
