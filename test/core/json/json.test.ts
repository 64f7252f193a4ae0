import canonicalize from 'canonicalize';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';

import { digestBytes, digestJson } from '../../../src/core/json/digest.js';
import { ExactNumber } from '../../../src/core/json/exact-number.js';
import {
  canonicalJson,
  childPointer,
  isObject,
  own,
  pointerSegments,
  sameJson,
  stringifyJson,
  valueAt,
} from '../../../src/core/json/json.js';
import { parseJson, RefusedJson } from '../../../src/core/json/parse-json.js';

const anyJson = fc.json({ stringUnit: 'binary' });
const numberText = fc.stringMatching(/^-?(0|[1-9]\d{0,24})(\.\d{1,24})?([eE][-+]?\d{1,3})?$/);
const awkward = fc.string({ unit: fc.constantFrom(...'"\\:{}[],-1.0e~/ \n') });

describe('parseJson', () => {
  it('reads what JSON.parse reads', () => {
    fc.assert(
      fc.property(anyJson, (text) => void expect(parseJson(text)).toEqual(JSON.parse(text))),
    );
  });

  it('gives back the same bytes, whatever the numbers and the strings around them', () => {
    fc.assert(
      fc.property(awkward, numberText, numberText, (string, a, b) => {
        const text = `{${JSON.stringify(string)}:[${a},${JSON.stringify(string)}],"__proto__":${b}}`;
        expect(stringifyJson(parseJson(text))).toBe(text);
      }),
    );
  });

  it('puts each exact number in its own place, in whatever order the engine keeps keys', () => {
    const exact = (text: string) => new ExactNumber(text);
    const text = `{"9":1.0, "1":[",", [], {"a,":[3, 2.0]}, 4, 3.0], "\\u0061":{"0":5,"":4.0},
      "__proto__":{"__proto__":[5.0],"length":6.0}, "z":-0.0000012345678901234567}`;
    const inner = { ['__proto__']: [exact('5.0')], length: exact('6.0') };
    expect(parseJson(text)).toStrictEqual({
      1: [',', [], { 'a,': [3, exact('2.0')] }, 4, exact('3.0')],
      9: exact('1.0'),
      a: { 0: 5, '': exact('4.0') },
      ['__proto__']: inner,
      z: -0.0000012345678901234567,
    });
  });

  it.each(['{"a":1,"a":2}', '{"a":1,"\\u0061":2}', '[{"x":{"a\\\\":1,"b":[],"a\\\\" :2}}]'])(
    'refuses the repeated key in %s',
    (text) => expect(() => parseJson(text)).toThrow(RefusedJson),
  );

  it('takes the same key in different objects', () => {
    expect(parseJson('{"a":{"a":"a"},"b":[{"a":1},{"a":1}]}')).toHaveProperty('a.a', 'a');
  });

  it('bounds depth and digits', () => {
    const nest = (depth: number) => '['.repeat(depth) + ']'.repeat(depth);
    expect(parseJson(nest(256))).toHaveLength(1);
    expect(() => parseJson(nest(257))).toThrow('nested');
    expect(parseJson('9'.repeat(10_000))).toBeInstanceOf(ExactNumber);
    expect(() => parseJson('9'.repeat(10_001))).toThrow('digits');
  });
});

describe('canonicalJson', () => {
  it('agrees with an independent RFC 8785 implementation', () => {
    fc.assert(
      fc.property(anyJson, (text) => {
        expect(canonicalJson(parseJson(text))).toBe(canonicalize(JSON.parse(text)));
      }),
    );
  });

  it('gives a double its RFC form however it was spelt', () => {
    fc.assert(
      fc.property(fc.double({ noNaN: true, noDefaultInfinity: true }), (value) => {
        const spelt = value.toExponential().replace(/(\.\d+)?e/, (_, part) => `${part ?? '.'}00E`);
        expect(canonicalJson(parseJson(spelt))).toBe(canonicalize(value));
      }),
    );
  });

  it('keeps apart integers that a double would merge, and ignores order and spelling', () => {
    const digest = (text: string) => digestJson(parseJson(text));
    expect(digest('9007199254740993')).not.toBe(digest('9007199254740992'));
    expect(digest('{"b":1.0, "a":-0}')).toBe(digestBytes('{"a":0,"b":1}'));
    expect(digestBytes('abc')).toMatch(/^sha256:ba7816bf8f01cfea/);
  });

  it('counts an undefined member as absent', () => {
    expect(sameJson({ a: undefined }, {})).toBe(true);
    expect(sameJson(null, undefined)).toBe(false);
  });
});

it('stringifyJson lays out exact numbers as JSON.stringify lays out others', () => {
  fc.assert(
    fc.property(anyJson, fc.constantFrom(0, 2), (text, indent) => {
      const value = JSON.parse(text);
      expect(stringifyJson([value, new ExactNumber('7')], indent)).toBe(
        JSON.stringify([value, 7], null, indent),
      );
    }),
  );
});

it('takes neither a number for an object nor an inherited name for a member', () => {
  expect(isObject(new ExactNumber('1.0'))).toBe(false);
  expect(own({}, 'constructor')).toBeUndefined();
  expect(valueAt({ a: [1] }, '/a/length')).toBeUndefined();
  expect(valueAt({ a: [1] }, '/a/00')).toBeUndefined();
  expect(valueAt({}, '/__proto__')).toBeUndefined();
});

it('finds a value by the pointer that was built to it', () => {
  fc.assert(
    fc.property(fc.array(awkward), (keys) => {
      const pointer = keys.reduce(childPointer, '');
      const root = keys.reduceRight<never>(
        (inner, key) => ({ [key]: inner }) as never,
        'here' as never,
      );
      expect(pointerSegments(pointer)).toEqual(keys);
      expect(valueAt(root, pointer)).toBe('here');
    }),
  );
});
