import { AcleError, asAcleError, type ErrorCode } from '../../src/core/errors/errors.js';
import type { Log } from '../../src/core/errors/log.js';
import { isArray, type JsonObject, objectOf } from '../../src/core/json/json.js';
import { lookalikeFinder } from '../../src/core/json/parse-json.js';
import type { Risk } from '../../src/core/manifest/format.js';
import type { ToolSchemas } from '../../src/core/manifest/tool-schemas.js';
import { META_FINDINGS, withoutAcleMeta } from '../../src/core/mcp/acle-meta.js';
import { type Answer, asServerError } from '../../src/core/mcp/message.js';
import { withMeta } from '../../src/core/mcp/revision.js';
import type { Policy } from '../../src/core/policy/load.js';
import { guardModes, scanSettings } from '../../src/core/policy/settings.js';
import { redactJson } from '../../src/core/scan/redact.js';
import { type Finding, scanJson } from '../../src/core/scan/scan.js';
import type { AuditLog } from '../audit/chain.js';

const MAX_FINDINGS = 50;
/** The gate's own failures that may quote the server: its last lines, or a name that it chose. */
const QUOTING: readonly ErrorCode[] = [
  'server_failed',
  'unreachable',
  'protocol_mismatch',
  'output_invalid',
  'egress_undeclared',
];
const resultLookalike = lookalikeFinder(['content', 'structuredContent', 'isError', 'resultType']);

/** The output guard of one call, or of one other request. */
export class OutputGuard {
  readonly findings: Finding[] = [];
  readonly #enforced: boolean;
  readonly #scan: ReturnType<typeof scanSettings>;

  constructor(
    policy: Policy,
    private readonly tool?: string,
    risk: Risk = 'low',
  ) {
    this.#enforced = guardModes(policy, tool, risk).output === 'enforce';
    this.#scan = scanSettings(policy, tool, risk);
  }

  /** Scans what is on its way to the model. @throws `output_suspicious` if policy withholds it */
  screen(sent: JsonObject): JsonObject {
    const { action, waived } = this.#scan;
    const body = withoutAcleMeta(sent);
    const found = scanJson(body, waived);
    if (found.length === 0) return body;
    this.#note(found);
    const rules = [...new Set(found.map(({ rule }) => rule))];
    if (this.#enforced && action === 'withhold') {
      const cause = `The server's output was withheld, since it matches ${rules.join(', ')}.`;
      const advice = 'If it is honest, waive that rule in the provider policy.';
      throw new AcleError('output_suspicious', `${cause} ${advice}`, { rules });
    }
    const kept = this.#enforced && action === 'redact' ? objectOf(redactJson(body, waived)) : body;
    return withMeta(kept, { [META_FINDINGS]: rules });
  }

  screenAnswer({ result, error }: Answer): Answer {
    return result ? { result: this.screen(result) } : { error: this.screen(asServerError(error)) };
  }

  /** A failure keeps its code and its receipt, whatever becomes of its words. */
  screenFailure(failure: AcleError): AcleError {
    const { code, message, details } = failure;
    if (!QUOTING.includes(code)) return failure;
    let shown: JsonObject[string];
    try {
      shown = this.screen({ message })['message'];
    } catch (withheld) {
      shown = asAcleError(withheld).message;
    }
    if (this.findings.length === 0 || typeof shown !== 'string') return failure;
    const rules = [...new Set(this.findings.map(({ rule }) => rule))];
    return new AcleError(code, shown, { ...details, rules });
  }

  /**
   * Holds a finished call's result to the signed schema, and returns what may leave. An error
   * loses only the structured content that doesn't fit, so that its caller still learns the cause.
   *
   * @throws `output_invalid`
   */
  checkResult(schemas: ToolSchemas, definition: JsonObject, result: JsonObject): JsonObject {
    this.#hold(() => refuseLookalikes(result));
    const isError = result['isError'] === true;
    const fits = this.#hold(
      () => schemas.checkResult(this.tool ?? '', definition, result),
      isError,
    );
    if (fits || !this.#enforced) return result;
    const { structuredContent, ...rest } = result;
    return rest;
  }

  /** An answer that leaves its call open may carry no result, since no schema would see it. */
  checkInterim(result: JsonObject): void {
    this.#hold(() => {
      refuseLookalikes(result);
      const { content = [], structuredContent } = result;
      if (structuredContent === undefined && isArray(content) && content.length === 0) return;
      throw invalid('it holds a result although the call has not ended');
    });
  }

  /** Puts the findings in the audit log and the operator's. It never throws. */
  report({ audit, log }: { readonly audit: AuditLog; readonly log: Log }, about: JsonObject): void {
    if (this.findings.length === 0) return;
    const rules = [...new Set(this.findings.map(({ rule }) => rule))];
    log.warn(`The server's output was flagged: ${rules.join(', ')}.`);
    try {
      audit.append('flagged', { ...about, rules });
    } catch (error) {
      log.warn(asAcleError(error).message);
    }
  }

  /** Whether the check passed. A failure is thrown, unless it is only to be noted. */
  #hold(check: () => void, onlyNotes = false): boolean {
    try {
      check();
      return true;
    } catch (error) {
      if ((this.#enforced && !onlyNotes) || !(error instanceof AcleError)) throw error;
      const { pointer } = error.details;
      this.#note([{ rule: error.code, pointer: typeof pointer === 'string' ? pointer : '' }]);
      return false;
    }
  }

  #note(found: readonly Finding[]): void {
    this.findings.push(...found.slice(0, MAX_FINDINGS - this.findings.length));
  }
}

function refuseLookalikes(result: JsonObject): void {
  const fault = resultLookalike(result);
  if (fault !== undefined) throw invalid(fault);
}

function invalid(why: string): AcleError {
  const advice = "The tool ran. Tell the server's author.";
  return new AcleError('output_invalid', `The server's answer is refused: ${why}. ${advice}`);
}
