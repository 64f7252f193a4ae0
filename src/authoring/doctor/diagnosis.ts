import {
  installAdvice,
  NEEDS_LINUX,
  type Program,
  Programs,
} from '../../../gate-runtime/sandbox/programs.js';
import { asAcleError } from '../../core/errors/errors.js';
import type { Confinement } from '../../core/policy/boundary.js';
import { type Findings, probeSandbox } from './probe.js';

/** One layer of the sandbox, as it behaved just now. */
export type Layer = {
  readonly name: string;
  readonly works: boolean;
  /** What it gives, or else what is wrong. */
  readonly detail: string;
  readonly fix?: string;
};

export interface Diagnosis {
  readonly confinement: Confinement;
  readonly layers: readonly Layer[];
}

interface Check {
  readonly name: string;
  readonly gives: string;
  readonly lacks: string;
  /** The level that is left without it. */
  readonly leaves: Confinement;
  passes(found: Findings): boolean;
  /** What to install, if that is missing. */
  readonly program?: Program;
  readonly fix?: string;
}

const UNEXPECTED = "This should not happen. Report it with this output and your kernel's version.";

const CHECKS: readonly Check[] = [
  {
    name: 'files',
    gives: 'A declared file was read. An undeclared read and an undeclared write failed.',
    lacks: 'The files in the sandbox are not the declared ones.',
    leaves: 'none',
    passes: (it) =>
      it.has('readsDeclared') && !it.has('readsUndeclared') && !it.has('writesReadOnly'),
  },
  {
    name: 'network',
    gives: 'A declared endpoint was reached by name, and an undeclared one was not.',
    lacks: 'The endpoints that the sandbox reaches are not the declared ones.',
    leaves: 'none',
    passes: (it) => it.has('reachesDeclared') && !it.has('reachesUndeclared'),
  },
  {
    name: 'capture',
    gives: 'An attempt on an undeclared port was named.',
    lacks: "Undeclared ports are closed but unseen, and so are most of a tool's own ports.",
    leaves: 'partial',
    passes: (it) => it.has('isReported'),
    program: 'nft',
    fix: 'Load the kernel\'s NAT support: "sudo modprobe -a nf_tables nft_nat nft_chain_nat nft_ct".',
  },
  {
    name: 'seccomp',
    gives: 'A set-user-id file was refused.',
    lacks:
      'No system call is refused, so a server may reach unix sockets in the folders that it is given.',
    leaves: 'partial',
    passes: (it) => !it.has('setsUserId'),
    fix: 'The filter exists for x86-64 and arm64. Elsewhere, declare no folder that holds a socket.',
  },
  {
    name: 'limits',
    gives: 'The memory limit was in force.',
    lacks: "The kernel's memory limit was not set.",
    leaves: 'partial',
    passes: (it) => it.has('isLimited'),
  },
  {
    name: 'http',
    gives: 'A port in the sandbox was reached from the gate, as --port needs.',
    lacks: 'Servers that are launched with --port cannot be reached.',
    leaves: 'full',
    passes: (it) => it.has('isServed'),
    program: 'nsenter',
  },
];

const TRACING: Check = {
  name: 'tracing',
  gives: 'A denied read was seen, as "acle manifest learn" needs.',
  lacks: '"acle manifest learn" cannot see which files a server needs.',
  leaves: 'full',
  passes: (it) => it.has('isTraced'),
  program: 'strace',
  fix: 'Use strace 5.3 or later, and check that "sysctl kernel.yama.ptrace_scope" is 0 or 1.',
};

/** Tries each layer of the sandbox for real. */
export async function diagnose(): Promise<Diagnosis> {
  if (process.platform !== 'linux') return unconfined(NEEDS_LINUX);
  let found: Findings;
  try {
    found = await probeSandbox({ traced: false });
  } catch (error) {
    const { message, details } = asAcleError(error);
    return unconfined({ why: message, ...details });
  }
  const traced = await probeSandbox({ traced: true }).catch(() => new Set());
  const left = CHECKS.filter((check) => !check.passes(found)).map(({ leaves }) => leaves);
  const started = { name: 'namespaces', works: true, detail: 'bubblewrap started a sandbox.' };
  return {
    confinement: (['none', 'partial'] as const).find((level) => left.includes(level)) ?? 'full',
    layers: [started, ...CHECKS.map((check) => layerOf(check, found)), layerOf(TRACING, traced)],
  };
}

function layerOf(check: Check, found: Findings): Layer {
  const { name, program, fix = UNEXPECTED } = check;
  if (check.passes(found)) return { name, works: true, detail: check.gives };
  const isMissing = program !== undefined && new Programs([]).find(program) === undefined;
  const advice = isMissing ? `${program} is not installed. ${installAdvice(program)}` : fix;
  return { name, works: false, detail: check.lacks, fix: advice };
}

function unconfined({ why, fix = UNEXPECTED }: { why: string; fix?: string }): Diagnosis {
  const detail = `The sandbox can't start: ${why}`;
  return { confinement: 'none', layers: [{ name: 'namespaces', works: false, detail, fix }] };
}
