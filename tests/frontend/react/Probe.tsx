// Calls the hooks that a test names, and keeps what each returned at every render.
import { StrictMode, useEffect } from "react";
import * as hooks from "presence-ws/react";

export interface Call {
  hook: keyof typeof hooks;
  args: unknown[];
  options?: hooks.HookOptions;
  /** What an inline token function answers. */
  inlineToken?: string | null;
  /** What a child's effect sets, and takes back when it ends. */
  state?: object;
}

const renders: object[][] = [[], [], []];
const events: string[] = [];
Object.assign(window, { renders, events, latest: (index = 0) => renders[index].at(-1) });

function Child({ state, setState }: { state: object } & Pick<hooks.FollowedRoom, "setState">) {
  useEffect(() => {
    setState(state);
    return () => setState(null);
  }, [setState]);
  return null;
}

function Caller({ call, index }: { call: Call; index: number }) {
  const options: hooks.MembersHookOptions = {
    ...("inlineToken" in call && { token: async () => call.inlineToken ?? null }),
    onJoined: ({ viewer }) => events.push(`${viewer} joined`),
    onLeft: ({ viewer }) => events.push(`${viewer} left`),
    onError: ({ code }) => events.push(code),
    ...call.options,
  };
  const result = (hooks[call.hook] as Function)(...call.args, options);
  renders[index].push({ asked: call.args[0], ...result });
  return call.state ? <Child state={call.state} setState={result.setState} /> : null;
}

export const probe = (calls: Call[]) => (
  <StrictMode>
    {calls.map((call, index) => (
      <Caller key={index} call={call} index={index} />
    ))}
  </StrictMode>
);
