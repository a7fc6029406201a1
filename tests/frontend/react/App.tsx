import { StrictMode, version } from "react";
// The manual's examples, which the test writes here.
import "./configure";
import { Document } from "./Document";

export const app = (
  <StrictMode>
    <Document room={`doc-react${parseInt(version)}`} friends={["bob"]} />
  </StrictMode>
);
