import { readFileSync } from 'node:fs';

import { expect, it } from 'vitest';
import { parse } from 'yaml';

import { Matcher } from '../../../src/core/scan/matcher.js';
import type { Match } from '../../../src/core/scan/matches.js';
import { RULES, scanText } from '../../../src/core/scan/scan.js';
import { WINDOW } from '../../../src/core/scan/window.js';

/** For each rule, pairs of a text that it finds and an honest one like it. */
const SAMPLES: Record<string, [string, string][]> = parse(
  readFileSync(new URL('forms.yaml', import.meta.url), 'utf8'),
);
const PHRASED = RULES.filter(({ id }) => !/^credential\.|^hidden\.terminal/.test(id));

it.each(PHRASED)('each form of $id finds a sample, and none a twin', ({ id, forms }) => {
  const apart = forms.map((form, at) => ({ id: `${at}: ${form.cues[0]}`, forms: [form] }));
  const matcher = new Matcher(apart, WINDOW);
  const found = SAMPLES[id].map(([text]) => {
    const matches: Match[] = [];
    WINDOW.open(text);
    while (WINDOW.advance()) matcher.find(matches);
    return { text, forms: matches.map(({ rule }) => rule) };
  });
  expect(found.filter(({ forms }) => forms.length === 0)).toEqual([]);
  expect(new Set(found.flatMap(({ forms }) => forms))).toEqual(new Set(apart.map(({ id }) => id)));
  expect(SAMPLES[id].map(([, twin]) => twin).filter((it) => scanText(it).length > 0)).toEqual([]);
});
