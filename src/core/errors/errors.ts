import type { JsonObject } from '../json/json.js';

/** Every error code, with the exit status that the CLI gives it. Both are a stable interface. */
const EXIT_STATUS = {
  // Bad usage, or an input that can't be read.
  usage: 2,
  input_unreadable: 2,
  input_invalid: 2,

  // Refusals.
  manifest_invalid: 3,
  signature_invalid: 3,
  signer_untrusted: 3,
  manifest_unaccepted: 3,
  manifest_rollback: 3,
  manifest_revoked: 3,
  manifest_widened: 3,
  manifest_changed: 3,
  lint_failed: 3,
  test_failed: 3,
  provenance_invalid: 3,
  publish_refused: 3,
  token_invalid: 3,
  lease_required: 3,
  lease_invalid: 3,
  lease_expired: 3,
  lease_spent: 3,
  lease_revoked: 3,
  sender_mismatch: 3,
  proof_replayed: 3,
  workload_mismatch: 3,
  appraisal_stale: 3,
  assurance_too_low: 3,
  policy_conflict: 3,
  policy_downgrade: 3,
  tool_undeclared: 3,
  tool_drifted: 3,
  method_refused: 3,
  arguments_invalid: 3,
  out_of_bounds: 3,
  budget_exhausted: 3,
  out_of_order: 3,
  approval_required: 3,
  approval_unknown: 3,
  self_approval: 3,
  scope_required: 3,
  credential_required: 3,
  credential_invalid: 3,
  egress_undeclared: 3,
  output_invalid: 3,
  output_suspicious: 3,
  data_flow_violation: 3,
  receipt_invalid: 3,
  audit_invalid: 3,
  limit_exceeded: 3,

  // Something is unreachable or broken.
  unreachable: 4,
  server_failed: 4,
  sandbox_unavailable: 4,
  protocol_mismatch: 4,
  timeout: 4,
  cancelled: 4,
  internal: 4,
} as const;

export type ErrorCode = keyof typeof EXIT_STATUS;

export const ERROR_CODES: readonly string[] = Object.keys(EXIT_STATUS);

/** `ran` says whether the tool may have run. Only a call that is known not to have may be repeated. */
export type Details = JsonObject & { readonly ran?: boolean };

/**
 * An expected failure. The message names the cause and then the next step. Message and details
 * reach callers, logs and terminals, so neither may hold a secret.
 */
export class AcleError extends Error {
  override readonly name = 'AcleError';

  constructor(
    readonly code: ErrorCode,
    message: string,
    readonly details: Details = {},
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  get exitStatus(): 2 | 3 | 4 {
    return EXIT_STATUS[this.code];
  }

  /** Undefined if whoever raised the failure can't know. After forwarding, that counts as true. */
  get ran(): boolean | undefined {
    return this.details.ran;
  }

  /** The same failure with more details. */
  with(details: Details): AcleError {
    return new AcleError(this.code, this.message, { ...this.details, ...details }, { cause: this });
  }
}

export function isErrorCode(value: unknown): value is ErrorCode {
  return typeof value === 'string' && Object.hasOwn(EXIT_STATUS, value);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The `code` of a system error, such as `ENOENT`. */
export function systemCode(error: unknown): string | undefined {
  return error instanceof Error && 'code' in error && typeof error.code === 'string'
    ? error.code
    : undefined;
}

/** What a machine can run out of, in words. */
export const SHORTAGES: Readonly<Record<string, string>> = {
  ENOSPC: 'the disk is full',
  EDQUOT: 'the disk quota is used up',
  EROFS: 'the file system is read-only',
  EMFILE: 'the process is out of file descriptors (raise "ulimit -n")',
  ENFILE: 'the system is out of file descriptors',
  ENOMEM: 'the system is out of memory',
};

export function asAcleError(error: unknown): AcleError {
  if (error instanceof AcleError) return error;
  const shortage = SHORTAGES[systemCode(error) ?? ''];
  if (shortage === undefined)
    return new AcleError('internal', messageOf(error), {}, { cause: error });
  const { path } = error as NodeJS.ErrnoException;
  const cause = `acle can't ${path ? `use ${path}` : 'go on'}: ${shortage}.`;
  return new AcleError('unreachable', `${cause} Fix that and try again.`, {}, { cause: error });
}

export function cancellation(): AcleError {
  return new AcleError('cancelled', 'The caller cancelled the request.');
}

/** What `read` gives, or nothing if it throws. */
export function orUndefined<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
