import { AcleError } from '../../src/core/errors/errors.js';
import { own } from '../../src/core/json/json.js';

/**
 * Fills in `${NAME}` and `${NAME:-DEFAULT}` from acle's environment. `$${` gives a plain `${`.
 * `where` names the text in an error, which never repeats it: it may hold a secret.
 */
export function expandVariables(text: string, where: () => string): string {
  return text.replace(/\$\$\{|\$\{([^{}]*)\}/g, (_whole, inside: string | undefined) => {
    if (inside === undefined) return '${';
    const [, name, fallback] = /^(\w+)(?::-(.*))?$/s.exec(inside) ?? [];
    const found = name === undefined ? undefined : own(process.env, name);
    const value = found === '' ? (fallback ?? '') : (found ?? fallback);
    if (value !== undefined) return value;
    const cause =
      name === undefined
        ? 'has a ${…} that names no variable. Write ${NAME}'
        : `needs the variable ${name}. Set it`;
    throw new AcleError('usage', `${where()} ${cause}, or write $\${ for a plain \${.`);
  });
}
