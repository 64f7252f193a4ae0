import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

import ts from 'typescript';
import { describe, expect, it } from 'vitest';

import { ROOT } from './support/cli.js';

const CORE = [
  'base',
  'mcp',
  'identity',
  'manifest',
  'policy',
  'attestation',
  'ledger',
  'lease',
  'receipt',
  'admission',
  'host',
  'registry',
];

/** Lowest first. A file may import from its own part, and from any part in a lower tier. */
const TIERS = [
  ...CORE.map((name) => [`src/core/${name}/`]),
  ['gate-runtime/'],
  ['src/services/'],
  ['src/ui/'],
  ['src/commands/', 'src/index.ts'],
];
const NOT_IN_THE_GATE = /^(@oclif\/.*|oclif|ink|react|sigstore|@sigstore\/sign)$/;

interface Import {
  /** A file of ours, or a package's name. */
  target: string;
  typeOnly: boolean;
}

function importsIn(file: string, text: string): Import[] {
  const found: Import[] = [];
  const add = (specifier: ts.Node | undefined, typeOnly: boolean) => {
    if (!specifier || !ts.isStringLiteralLike(specifier)) return;
    const { text: name } = specifier;
    const target = name.startsWith('.')
      ? join(dirname(file), name).replace(/\.js$/, '.ts')
      : name
          .split('/')
          .slice(0, name.startsWith('@') ? 2 : 1)
          .join('/');
    found.push({ target, typeOnly });
  };
  const visit = (node: ts.Node) => {
    if (ts.isImportDeclaration(node))
      add(node.moduleSpecifier, node.importClause?.isTypeOnly ?? false);
    if (ts.isExportDeclaration(node)) add(node.moduleSpecifier, node.isTypeOnly);
    if (ts.isImportTypeNode(node) && ts.isLiteralTypeNode(node.argument))
      add(node.argument.literal, true);
    if (
      ts.isCallExpression(node) &&
      /^(import|require|createRequire\(.*\))$/.test(node.expression.getText())
    ) {
      add(node.arguments[0], false);
    }
    ts.forEachChild(node, visit);
  };
  visit(ts.createSourceFile(file, text, ts.ScriptTarget.Latest, true));
  return found;
}

type Graph = Map<string, Import[]>;

const graphOf = (files: Record<string, string>): Graph =>
  new Map(
    Object.entries(files).map(([file, text]) => [
      file.replace(/\.tsx$/, '.ts'),
      importsIn(file, text),
    ]),
  );
const partOf = (file: string) => TIERS.flat().find((part) => file.startsWith(part));
const tierOf = (file: string) => TIERS.findIndex((tier) => tier.includes(partOf(file) ?? ''));

function wrongWay(graph: Graph) {
  return [...graph].flatMap(([file, imports]) =>
    imports
      .filter(({ target }) => graph.has(target) && partOf(target) !== partOf(file))
      .filter(({ target }) => tierOf(target) >= tierOf(file))
      .map(({ target }) => `${file} -> ${target}`),
  );
}

const { packages } = JSON.parse(readFileSync(join(ROOT, 'package-lock.json'), 'utf8'));

/** Each chain of imports, lazy ones and packages' own included, from the gate to what it must not load. */
function loadedByTheGate(graph: Graph) {
  const starts = [...graph.keys()].filter((file) => file.startsWith('gate-runtime/'));
  const chains = new Map(starts.map((file) => [file, file]));
  for (const [from, chain] of chains) {
    if (NOT_IN_THE_GATE.test(from)) continue;
    const next =
      graph.get(from)?.flatMap(({ target, typeOnly }) => (typeOnly ? [] : target)) ??
      Object.keys(packages[`node_modules/${from}`]?.dependencies ?? {});
    for (const target of next) if (!chains.has(target)) chains.set(target, `${chain} -> ${target}`);
  }
  return [...chains].filter(([name]) => NOT_IN_THE_GATE.test(name)).map(([, chain]) => chain);
}

describe('the source', () => {
  const files = ['src', 'gate-runtime']
    .flatMap((folder) => readdirSync(join(ROOT, folder), { recursive: true, withFileTypes: true }))
    .filter(({ name }) => /\.tsx?$/.test(name))
    .map(({ parentPath, name }) => relative(ROOT, join(parentPath, name)));
  const graph = graphOf(
    Object.fromEntries(files.map((file) => [file, readFileSync(join(ROOT, file), 'utf8')])),
  );

  it('has every file in a known part', () => {
    expect(files).toContain('src/core/base/json.ts');
    expect(files.filter((file) => partOf(file) === undefined)).toEqual([]);
  });

  it('imports one way', () => expect(wrongWay(graph)).toEqual([]));

  it('gives the gate no oclif, ink or Sigstore signing code', () => {
    expect(loadedByTheGate(graph)).toEqual([]);
  });
});

describe('these checks', () => {
  it('see an upward import, even of a type', () => {
    const graph = graphOf({
      'src/core/base/a.ts': "import type { B } from '../lease/b.js';",
      'src/core/lease/b.ts': "import '../base/a.js';",
    });
    expect(wrongWay(graph)).toEqual(['src/core/base/a.ts -> src/core/lease/b.ts']);
  });

  it('see a lazy import two steps from the gate, but not a type', () => {
    const graph = graphOf({
      'gate-runtime/a.ts': "export * from '../src/core/base/b.js'; import type { Box } from 'ink';",
      'src/core/base/b.ts': "await import('@sigstore/sign');",
    });
    expect(loadedByTheGate(graph)).toEqual([
      'gate-runtime/a.ts -> src/core/base/b.ts -> @sigstore/sign',
    ]);
  });
});
