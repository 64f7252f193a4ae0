import { AcleError, type ErrorCode } from '../../../src/core/errors/errors.js';
import { scanText } from '../../../src/core/scan/scan.js';
import { quote } from '../../../src/core/text/text.js';

/** What follows from a refused request: the server is stopped, its calls fail, or nothing. */
export type Consequence = 'stop' | 'fail' | 'none';

/** Why a request does not leave. The reason holds nothing that the server wrote but a member's name. */
export class Breach extends Error {
  override readonly name = 'Breach';

  constructor(
    readonly code: ErrorCode,
    readonly consequence: Consequence,
    readonly reason: string,
    readonly advice: string,
  ) {
    super(reason);
  }

  /** For the caller. Receipts and the audit log name no request, since a path may hold arguments. */
  toError(endpoint: string, line?: string): AcleError {
    const what = `The server's request ${shownLine(line) ?? ''}`.trimEnd();
    const effect = this.consequence === 'stop' ? ' and the server was stopped' : '';
    const message = `${what} to ${endpoint} was blocked${effect}: ${this.reason}. ${this.advice}`;
    return new AcleError(this.code, message, { endpoints: [endpoint] });
  }
}

/** A query may hold a credential that the gate doesn't know, so only its presence is told. */
export function lineOf(method: string, target: string): string {
  return `${method} ${target.replace(/\?.+/s, '?…')}`;
}

/** Quoted, unless it holds a credential or speaks to the model. */
export function shownLine(line: string | undefined): string | undefined {
  return line !== undefined && scanText(line).length === 0 ? quote(line, 200) : undefined;
}

export function uninspectable(what: string): Breach {
  const advice =
    'An inspected endpoint takes only plain HTTP/1 requests; see docs/reference/assurance.md.';
  return new Breach('egress_undeclared', 'fail', `${what} can't be inspected`, advice);
}

export function tooLarge(limit: number): Breach {
  const reason = `it holds or unpacks to more than can be inspected (${limit} bytes)`;
  return new Breach('limit_exceeded', 'fail', reason, 'Raise limits.inspectBytes in acle.yaml.');
}
