/** Read-only code in the sandbox: the host's `source` appears at `target`. */
export interface Mount {
  readonly source: string;
  readonly target: string;
}

/** How to start a server. */
export interface Invocation {
  /** The first word is an absolute path. */
  readonly argv: readonly string[];
  readonly cwd: string;
  /** What the launcher itself needs, such as PATH. The server's own variables are added to it. */
  readonly env: Readonly<Record<string, string>>;
}

/** A measured server, ready to run from its private copy. */
export interface Workload {
  /** The digest of the files that the manifest lists. */
  readonly digest: string;
  /** Covers what the operator's lock pins: dependencies and interpreter. */
  readonly runtimeDigest: string;
  /** In a sandbox that has these mounts, in this order, over the system's own programs. */
  readonly confined: Invocation & { readonly mounts: readonly Mount[] };
  /** With no sandbox, and still from the private copy. */
  readonly unconfined: Invocation;
  /**
   * @param withinMs the first caller may rely on the first measurement, if it is no older than this
   * @throws `workload_mismatch` if the files on disk are no longer the measured ones
   */
  confirm(withinMs?: number): Promise<void>;
}
