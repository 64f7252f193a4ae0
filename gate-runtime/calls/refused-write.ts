import { isArray, type Json, objectOf } from '../../src/core/json/json.js';
import type { Answer } from '../../src/core/mcp/message.js';
import { errorText } from '../../src/core/mcp/rpc-error.js';
import { namesLockedFile } from '../sandbox/runs-later.js';

/**
 * Adds a note to a tool's error that reads like a write which the sandbox refused. The kernel tells
 * only the server of those. It is the gate that adds it, so that the receipt covers it.
 */
export function explainRefusedWrite(answer: Answer): Answer {
  const { result, error } = answer;
  if (error) {
    const note = noteOn(error['message']);
    return note ? { error: { ...error, message: `${errorText(error)}\n${note}` } } : answer;
  }
  const { isError, content } = result;
  if (isError !== true || !isArray(content)) return answer;
  const text = content.map((part) => noteOn(objectOf(part)['text'])).find(Boolean);
  return text ? { result: { ...result, content: [...content, { type: 'text', text }] } } : answer;
}

function noteOn(failure: Json | undefined): string | undefined {
  if (typeof failure !== 'string') return undefined;
  const isReadOnly = /read-only file system/i.test(failure);
  if ((isReadOnly || /resource busy/i.test(failure)) && namesLockedFile(failure)) {
    const why = 'Other programs run or obey that file, so no server may change it.';
    return `acle: This looks like a write that the sandbox refused. ${why} Make the change yourself.`;
  }
  if (!isReadOnly) return undefined;
  const advice =
    ownCopyAdvice(failure) ??
    'The server can write only under its manifest\'s "writes". ' +
      '"acle manifest learn" finds the paths that a tool needs.';
  return `acle: This looks like a write that the sandbox refused. ${advice}`;
}

/** Advice if the write was to the private copy of the code, which learning can't open. */
export function ownCopyAdvice(failure: string): string | undefined {
  if (!/read-only file system.{0,8}\/acle\/[0-9a-f]{32}\//i.test(failure)) return undefined;
  return (
    'The server runs from a read-only copy of its code. Declare a folder for its data under ' +
    '"writes", and point the server there at every launch, as with --env NAME=PATH.'
  );
}
