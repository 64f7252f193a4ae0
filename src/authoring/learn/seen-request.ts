import type { Content } from '../../core/manifest/request-content.js';
import {
  OVERRIDE_HEADER,
  readRequestLine,
  type RequestLine,
} from '../../core/manifest/request-rule.js';

export interface SeenRequest {
  readonly endpoint: string;
  readonly method: string;
  readonly target: string;
  /** Only their names. */
  readonly headers?: readonly string[];
  readonly content?: Content;
}

/** What rules are matched against, or else why no rule can ever allow the request. */
export function lineOf({ method, target, headers = [] }: SeenRequest): RequestLine | string {
  const line = readRequestLine(method, target);
  if (line === undefined) {
    return never('its path has a "." or ".." segment, a leading "//" or a bad character');
  }
  if (line.query.has('_method')) return never('it has a _method parameter');
  const override = headers.find((name) => OVERRIDE_HEADER.test(name));
  return override === undefined ? line : never(`it has the header ${override}`);
}

function never(cause: string): string {
  const advice = "Change the call's arguments or the server, or keep that endpoint free of rules.";
  return `None can allow it, since ${cause}. ${advice}`;
}
