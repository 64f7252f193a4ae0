import { isArray, type Json, objectOf } from '../json/json.js';
import type { Answer } from './message.js';

/** Marks a part of a result's content as the gate's own. */
const META_NOTE = 'acle/note';

/** Adds a note from the gate to the end of a result's content, or of an error's message. */
export function withNote({ result, error }: Answer, note: string): Answer {
  const text = `acle: ${note}`;
  if (error) {
    const { message } = error;
    return {
      error: { ...error, message: typeof message === 'string' ? `${message}\n${text}` : text },
    };
  }
  const content = isArray(result['content']) ? result['content'] : [];
  const part = { type: 'text', text, _meta: { [META_NOTE]: true } };
  return { result: { ...result, content: [...content, part] } };
}

export function isNote(part: Json): boolean {
  return objectOf(objectOf(part)['_meta'])[META_NOTE] === true;
}
