import { isArray, isObject, type Json } from '../../core/json/json.js';
import { declarable } from '../learn/attempts.js';

export function textsIn(value: Json | undefined): string[] {
  if (typeof value === 'string') return [value];
  return isArray(value) || isObject(value) ? Object.values(value).flatMap(textsIn) : [];
}

/** The endpoints of the arguments that are web addresses. */
export function endpointsIn(texts: readonly string[]): string[] {
  return texts
    .filter((text) => /^(https?|wss?):\/\/\S+$/i.test(text) && URL.canParse(text))
    .map((text) => new URL(text))
    .flatMap(({ protocol, hostname, port }) => {
      return (
        declarable(
          `${hostname}:${port || (protocol.endsWith('s:') && protocol !== 'ws:' ? 443 : 80)}`,
        ) ?? []
      );
    });
}
