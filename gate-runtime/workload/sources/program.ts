import { closeSync, constants, fstatSync, openSync, readFileSync, type Stats } from 'node:fs';

import { reasonOf } from '../../../src/core/config/user-file.js';
import { AcleError } from '../../../src/core/errors/errors.js';
import type { Log } from '../../../src/core/errors/log.js';
import { digestJson } from '../../../src/core/json/digest.js';
import type { DeclaredWorkload } from '../../../src/core/manifest/format.js';
import type { Home } from '../../../src/core/storage/home.js';
import { printable, shellWord } from '../../../src/core/text/text.js';

export interface WorkloadOptions {
  readonly home: Home;
  readonly cwd: string;
  /** The operator's environment. It finds programs and reaches installers, never the server. */
  readonly env: NodeJS.ProcessEnv;
  readonly log: Log;
  /**
   * The declared reads and writes, as absolute paths. One that lies in the server's package also
   * appears at its place beside the copied code. The default is the manifest's literal paths.
   */
  readonly declaredPaths?: readonly string[];
  /** With no sandbox, the server sees and keeps the data beside its code without declaring it. */
  readonly unconfined?: boolean;
  /** Uses only the packages that are installed already, and asks no registry. */
  readonly offline?: boolean;
  /** The manifest's file, for the `acle lock accept` command that a refusal prints. */
  readonly manifestPath?: string;
  readonly builder: Builder;
}

/** Runs a package's install script or build, in a sandbox unless the server is unconfined. */
export interface Builder {
  /** The server's own endpoints, which are open to a build too. */
  readonly endpoints: readonly string[];
  run(build: Build, options: WorkloadOptions): Promise<Built>;
}

export interface Build {
  readonly argv: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  /** Where it starts, and all that it may write. */
  readonly folder: string;
  /** What it may read besides the system. */
  readonly shown: readonly string[];
  /** The URLs of the package indexes, which it may reach. */
  readonly indexes: readonly string[];
}

export interface Built {
  /** Its last words, if it failed. */
  readonly failure: string | undefined;
  /** The endpoints that it tried in vain. */
  readonly refused: readonly string[];
}

export type Release = NonNullable<DeclaredWorkload['package']>;

/** What a manifest says of the code that a command is to run. */
export interface Signed {
  /** The manifest's. */
  readonly name?: string;
  readonly release: Release | undefined;
  /** Whether it is the code around this entry. */
  isAround(entry: string): Promise<boolean>;
}

export interface About {
  readonly name?: string;
  readonly version?: string;
  readonly description?: string;
}

/** The server's own files, which the manifest covers. */
export interface Code {
  readonly root: string;
  /** Relative to the root, with forward slashes. */
  readonly files: readonly string[];
}

/** In the code's private copy: the folder of the manifest's files. */
export const PACKAGE = 'package';
/** In the code's private copy: a link to the private copy of the dependencies. */
export const DEPENDENCIES = 'dependencies';

export interface Draft {
  readonly files: readonly string[];
  readonly about: About;
}

/** What a command line runs. Finding that out runs none of the server's code. */
export interface Program {
  /** The real path of the file that starts the server. */
  readonly entry: string;
  readonly release?: Release;
  /** Where the launcher would start it, if not in the working folder. */
  readonly cwd?: string;
  /** The files that an install script added to the server's package. The lock pins them. */
  readonly built?: readonly string[];
  /** The endpoints that a failed install script was refused. */
  readonly refused?: readonly string[];
  /** Proposes the files that a manifest should list. */
  draft(leaveOut: readonly string[]): Promise<Draft>;
  /** Looks afresh at what the code needs on this machine. */
  runtime(code: Code): Promise<Runtime>;
}

export interface Dependency {
  readonly name: string;
  readonly version: string;
  /** The part of its files' paths that only says where it was installed. */
  readonly place: string;
  readonly files: readonly SourceFile[];
}

export interface Interpreter {
  readonly name: string;
  readonly version: string;
  readonly path: string;
  /** The shared library that holds the interpreter proper, if the executable is only a stub. */
  readonly library?: string;
  /** Its own folders of third-party packages, which the sandbox must not show. */
  readonly hidden?: readonly string[];
  /** Its installation, if it needs all of that. */
  readonly folder?: string;
}

export interface Runtime {
  readonly interpreter?: Interpreter;
  readonly dependencies: readonly Dependency[];
  /** Facts outside any measured file that decide which code loads. The lock pins them. */
  readonly wiring?: readonly string[];
  /** Symbolic links in the dependencies' copy. */
  readonly dependencyLinks?: ReadonlyMap<string, string>;
  /** Symbolic links and generated files in the code's copy. */
  readonly links?: ReadonlyMap<string, string>;
  readonly texts?: ReadonlyMap<string, string>;
  /** Files for the code's copy that are neither signed nor a dependency's. The lock pins them. */
  readonly extras?: readonly SourceFile[];
  readonly compiler?: Compiler;
  /** A folder of the code's copy that goes first on PATH. */
  readonly bin?: string;
  readonly env?: Readonly<Record<string, string>>;
  /** The command line, given where the code's copy is. */
  argv(copy: string): string[];
}

export interface SourceFile {
  /** Its place in the copy. */
  readonly path: string;
  /** Where the original is. */
  readonly source: string;
}

/** Derives files, such as bytecode, from a copy's own sources before the copy is sealed. */
export interface Compiler {
  readonly id: string;
  run(folder: string): Promise<void>;
}

/** Everything that a private copy holds. */
export interface Contents {
  readonly files: readonly SourceFile[];
  readonly links?: ReadonlyMap<string, string> | undefined;
  readonly texts?: ReadonlyMap<string, string> | undefined;
  readonly compiler?: Compiler | undefined;
  /** For the code of an unconfined server, which can write in its copy: the original's folder. */
  readonly origin?: string | undefined;
  /** Whether it may share files with other copies: only if no server can write in it. */
  readonly isShared: boolean;
}

/** The digest of each file's bytes, by path. */
export type Listing = ReadonlyMap<string, string>;

/** Covers paths and bytes, and nothing else: no location, time, owner or mode. */
export function digestListing(listing: Iterable<readonly [string, string]>): string {
  return digestJson(Object.fromEntries(listing));
}

export function readSource(source: string): Buffer {
  try {
    // Without O_NONBLOCK, a named pipe put in a file's place would hang the gate.
    const descriptor = openSync(source, constants.O_RDONLY | constants.O_NONBLOCK);
    try {
      if (!fstatSync(descriptor).isFile()) throw new Error('it is not a regular file');
      return readFileSync(descriptor);
    } finally {
      closeSync(descriptor);
    }
  } catch (error) {
    throw unmeasurable(source, error);
  }
}

export function unmeasurable(source: string, error: unknown): AcleError {
  const cause = `Can't measure ${printable(source)}: ${printable(reasonOf(error))}.`;
  return new AcleError('workload_mismatch', `${cause} Restore it, or reinstall the server.`);
}

/** The change time is what makes this sound: no unprivileged call can set it back. */
export function stampOf({ ino, size, mode, mtimeMs, ctimeMs }: Stats): string {
  return `${ino}:${size}:${mode}:${mtimeMs}:${ctimeMs}`;
}

/** The refusal of a package that is at another version than its manifest. */
export function movedOn(cause: string, name: string, version: string): AcleError {
  const accept = `acle manifest accept ${shellWord(`${name}@${version}`)}`;
  const advice = `The package is at ${printable(version)}. Run "${accept}" and use that manifest, or go back to the signed version.`;
  return new AcleError('workload_mismatch', `${cause} ${advice}`);
}
