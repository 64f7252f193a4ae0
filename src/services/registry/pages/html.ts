import { escapeUTF8 } from 'entities';

import { printableLines } from '../../../core/text/text.js';

/** Markup. Only {@link html} makes it, so any plain string is text. */
class Markup {
  constructor(readonly source: string) {}
}
export type { Markup };

export type Content = Markup | string | number | false | undefined | readonly Content[];

/** Escapes every value that is not markup, and shows the characters that would be invisible. */
export function html(parts: TemplateStringsArray, ...values: Content[]): Markup {
  return new Markup(parts.map((part, index) => part + render(values[index])).join(''));
}

function render(content: Content): string {
  if (content instanceof Markup) return content.source;
  if (content === undefined || content === false) return '';
  return typeof content === 'object'
    ? content.map(render).join('')
    : escapeUTF8(printableLines(String(content)));
}
