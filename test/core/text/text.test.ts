import fc from 'fast-check';
import { expect, it } from 'vitest';

import { AcleError, asAcleError, isErrorCode } from '../../../src/core/errors/errors.js';
import { closed, mapOf, oneOf, Shape } from '../../../src/core/json/shape.js';
import { printable, printableLines, quote, suggest } from '../../../src/core/text/text.js';

it('leaves nothing that could act on a terminal or start a line', () => {
  const nasty = fc.constantFrom(...'a\r\n\x1b\x07\x9b\u2028\u202e\u200b\u{e0041}', '\ud800');
  fc.assert(
    fc.property(fc.string({ unit: nasty }), (text) => {
      expect(printable(text) + quote(text, 5)).toMatch(/^[ -~…]*$/);
      expect(printableLines(text)).toMatch(/^[ -~\n]*$/);
    }),
  );
});

it('keeps ordinary text, and shortens what it quotes', () => {
  expect(printable('żółw 🐢')).toBe('żółw 🐢');
  expect(printableLines('a\r\n\tb')).toBe('a\n\tb');
  expect(quote('abcdef', 3)).toBe('"abc…"');
});

it('suggests only near names', () => {
  expect(suggest('wirte_file', ['write_file', 'list'])).toBe(' Did you mean "write_file"?');
  expect(suggest('zzzzzz', ['write_file'])).toBe('');
});

it('gives each kind of error its exit status', () => {
  const codes = ['usage', 'lease_spent', 'unreachable'] as const;
  expect(codes.map((code) => new AcleError(code, '').exitStatus)).toEqual([2, 3, 4]);
  expect(asAcleError(new TypeError('x'))).toMatchObject({ code: 'internal', message: 'x' });
  expect(new AcleError('usage', '', { a: 1 }).with({ b: 2 }).details).toEqual({ a: 1, b: 2 });
  expect(isErrorCode('toString')).toBe(false);
});

it('holds a shape closed, and checks map keys with a line break', () => {
  const shape = new Shape(closed({ map: mapOf(oneOf(['a', 'b'])) }));
  expect(shape.matches({ map: { 'x\ny': 'a' } })).toBe(true);
  expect(shape.matches({ map: { 'x\ny': 'c' } })).toBe(false);
  expect(shape.explain({ map: {}, extra: 1 })).toMatch('/extra');
});

it("doesn't let a key forge a line in a shape's explanation", () => {
  expect(new Shape(closed({})).explain({ 'x\n\x1b[2J': 1 })).toMatch(/^[ -~]*$/);
});
