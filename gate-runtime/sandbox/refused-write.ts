import { quote, shellWord } from '../../src/core/text/text.js';
import { namesLockedFile } from './runs-later.js';

const LOCKED = 'Other programs run or obey that file, so no server may change it.';

/**
 * A note for a tool's error that reads like a write which the sandbox refused. The kernel tells
 * only the server of those. It is the gate that adds the note, so that the receipt covers it.
 */
export function explain(
  stale: readonly string[],
  failures: readonly string[],
  isWrapped: boolean,
): string | undefined {
  if (stale.length > 0) return explainStale(stale);
  const advice = failures.map((failure) => adviceFor(failure, isWrapped)).find(Boolean);
  return advice && `This looks like a write that the sandbox refused. ${advice}`;
}

function adviceFor(failure: string, isWrapped: boolean): string | undefined {
  const isReadOnly = /read-only file system/i.test(failure);
  const isBusy = /resource busy/i.test(failure);
  const grant = isWrapped
    ? '"acle wrap --status" lists what the server needs.'
    : 'The server can write only under its manifest\'s "writes". ' +
      '"acle manifest learn" finds the paths that a tool needs.';
  const oneFile =
    "A file that is granted alone can't be replaced or have a journal beside it, so grant its " +
    'folder. If that is your home, move the file into a folder first.';
  if ((isReadOnly || isBusy) && namesLockedFile(failure)) {
    return `${LOCKED} Make the change yourself.`;
  }
  if (isBusy) {
    return (
      "A server can't move or remove a granted path itself, or a folder that holds a file which " +
      'other programs run or obey, such as .git/config or .envrc. Make the change yourself.'
    );
  }
  if (/cross-device link/i.test(failure)) {
    const why =
      'Nothing can be renamed from one granted folder into another, but it can be copied.';
    return `${why} Move it yourself, or grant a folder below your home that holds both. ${grant}`;
  }
  if (/unable to open database file|write a readonly database/i.test(failure)) {
    return `${oneFile} ${grant}`;
  }
  if (!isReadOnly) return undefined;
  const isTemporary = /\.(te?mp\w*|new|lock|swp)\b|[/.]tmp\w{6}/.test(failure);
  // For a wrapped server, a plain refusal becomes a need.
  const plain = isWrapped ? undefined : grant;
  return ownCopyAdvice(failure, isWrapped) ?? (isTemporary ? `${oneFile} ${grant}` : plain);
}

/** Advice if the write was to the private copy of the code, which learning can't open. */
export function ownCopyAdvice(failure: string, isWrapped = false): string | undefined {
  if (!/read-only file system.{0,8}\/acle\/[0-9a-f]{32}\//i.test(failure)) return undefined;
  const advice = isWrapped
    ? 'Create that file beside the real code if it is missing, and run ' +
      '"acle wrap --server NAME --write FILE".'
    : 'Declare a folder for its data under "writes", and point the server there at every launch, ' +
      'as with --env NAME=PATH.';
  return `The server runs from a read-only copy of its code. ${advice}`;
}

/** A note for locked files that git meant to replace or remove. git only warns of those. */
function explainStale(files: readonly string[]): string {
  const names = files.map((path) => quote(path, 400)).join(', ');
  const command = `git restore -- ${files.map(shellWord).join(' ')}`;
  return (
    `git's index has changed for ${names}, but the file was NOT updated. ${LOCKED} ` +
    "A commit of all changes would now undo git's version. If this call was meant to update the " +
    `file, as a checkout or merge is, first run this yourself: ${command}\n` +
    'If git no longer tracks the file, remove it yourself.'
  );
}
