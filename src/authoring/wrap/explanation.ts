import type { Attempt } from '../../../gate-runtime/guards/egress/journal.js';
import type { Explanation } from '../../../gate-runtime/instances/watch.js';
import type { Need } from '../../core/errors/need.js';
import { follow, isWithinAny } from '../../core/platform/paths.js';
import type { Home } from '../../core/storage/home.js';
import { printable } from '../../core/text/text.js';
import { takesLaunch } from './grants.js';
import { describeNeed, grantCommand, reviewCommand, risksOf } from './need-text.js';
import { holdsCredentials, isPath, whyWithheld } from './path-needs.js';

const MAX = { described: 5, needs: 20 };

/** What one call lacked. */
export interface Lacked {
  readonly server: string;
  readonly home: Home;
  /** The user has allowed these since, too late for this call. */
  readonly granted: readonly Need[];
  readonly open: readonly Need[];
  /** The refused endpoints of URL arguments, for which `open` may have all public hosts. */
  readonly sentTo: readonly string[];
  /** Paths that acle never offers. */
  readonly withheld: readonly Need[];
  /** What no grant would let through, such as UDP. */
  readonly uncarried: readonly Attempt[];
  readonly roots: readonly string[];
}

/**
 * The server chose these needs, and the model that reads the note may have a shell. So the note has
 * a command that grants one only for a path inside the client's roots.
 */
export function explanationOf(lacked: Lacked): Explanation | undefined {
  const { server, home, granted, open, withheld, uncarried, roots } = lacked;
  const [sentTo] = lacked.sentTo;
  const isInRoots = (need: Need): boolean =>
    isPath(need) && isWithinAny(roots, follow(need.value).real) && !holdsCredentials(need.value);
  const [inRoots, others] = [open.filter(isInRoots), open.filter((it) => !isInRoots(it))];
  const restarted = granted.some(takesLaunch) ? ', and the server restarts' : '';
  const sentences = [
    granted.length > 0 &&
      `The server was not yet allowed to ${list(granted)}. The user has now allowed that${restarted}. The call was not repeated: make it again if its result is not what you need.`,
    sentTo !== undefined &&
      open.some(({ value }) => value.startsWith('*:')) &&
      `${sentTo} was refused.`,
    open.length > 0 && `The sandbox did not let the server ${list(open)}.`,
    ...open
      .filter(({ flag }) => flag === '--listen' || flag === '--unix-sockets')
      .slice(0, 1)
      .flatMap(risksOf),
    inRoots.length > 0 &&
      `To allow it in this project, run: ${grantCommand(server, inRoots.slice(0, MAX.described))}\n`,
    others.length > 0 &&
      `The user can decide on that in a terminal, with: ${reviewCommand(server)}\n`,
    ...withheld
      .slice(0, MAX.described)
      .map(
        (need) =>
          `The server may not ${describeNeed(need)}, which ${whyWithheld(need, home) ?? ''}, so that is never offered.`,
      ),
    ...uncarried
      .slice(0, MAX.described)
      .map(({ endpoint, reason }) =>
        printable(`The sandbox refused ${endpoint.slice(0, 300)} (${reason}).`),
      ),
  ].filter((it) => typeof it === 'string');
  if (sentences.length === 0) return undefined;
  return {
    note: sentences.join(' ').replaceAll('\n ', '\n').trimEnd(),
    needs: open.slice(0, MAX.needs),
  };
}

function list(needs: readonly Need[]): string {
  const more =
    needs.length > MAX.described ? [`do ${needs.length - MAX.described} more such things`] : [];
  return [...needs.slice(0, MAX.described).map(describeNeed), ...more].join(', or ');
}
