/** Who is calling, as a verified access token states it. */
export interface Principal {
  /** Issuer and subject together. It stays the same when the token is refreshed. */
  readonly id: string;
  readonly issuer: string;
  readonly subject: string;
  readonly client?: string;
  readonly scopes: readonly string[];
  readonly groups: readonly string[];
  readonly tenant?: string;
}

export function principalId(issuer: string, subject: string): string {
  return JSON.stringify([issuer, subject]);
}
