import { AcleError } from '../errors/errors.js';
import { quote } from '../text/text.js';

/** The URL of a gate as a user typed it. A bare origin means its `/mcp`. */
export function parseGateUrl(typed: string): URL {
  const url = /^https?:\/\//i.test(typed) && URL.canParse(typed) ? new URL(typed) : undefined;
  if (url === undefined || url.username !== '' || url.password !== '') {
    const advice =
      'Give the URL that "acle gate serve" printed, such as http://127.0.0.1:8080/mcp.';
    throw new AcleError(
      'usage',
      `${quote(typed.replace(/\/\/.*@/, '//'))} is no gate's URL. ${advice}`,
    );
  }
  return new URL(url.origin + (url.pathname.replace(/\/+$/, '') || '/mcp'));
}
