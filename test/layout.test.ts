import { readdirSync, readFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';

import ts from 'typescript';
import { describe, expect, it } from 'vitest';

import { ROOT } from './support/cli.js';

const under = (parent: string, names: string) => names.split(' ').map((it) => `${parent}/${it}/`);

/** Lowest first. A file may import from its own part, and from any part before it. */
const PARTS = [
  ...under('src/core', 'text json errors platform config storage http mcp scan schema identity'),
  ...under('src/core', 'signing manifest policy attestation ledger flows lease receipt admission'),
  ...under('src/core', 'signed-api host registry'),
  ...under(
    'gate-runtime',
    'audit workload sandbox guards upstream instances fleet calls http process',
  ),
  ...under('src', 'authoring services ui commands'),
  'src/cli.ts',
  'src/index.ts',
];
const NOT_IN_THE_GATE = /^(@oclif\/.*|oclif|ink|react|sigstore|@sigstore\/sign)$/;

interface Import {
  /** A file of ours, or a package's name. */
  target: string;
  typeOnly: boolean;
  lazy: boolean;
}

function importsIn(file: string, text: string): Import[] {
  const found: Import[] = [];
  const add = (specifier: ts.Node | undefined, typeOnly: boolean, lazy = false) => {
    if (!specifier || !ts.isStringLiteralLike(specifier)) return;
    const { text: name } = specifier;
    const target = name.startsWith('.')
      ? join(dirname(file), name).replace(/\.js$/, '.ts')
      : name
          .split('/')
          .slice(0, name.startsWith('@') ? 2 : 1)
          .join('/');
    found.push({ target, typeOnly, lazy });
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
      add(node.arguments[0], false, true);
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
const rankOf = (file: string) => PARTS.findIndex((part) => file.startsWith(part));

function wrongWay(graph: Graph) {
  return [...graph].flatMap(([file, imports]) =>
    imports
      .filter(({ target }) => graph.has(target) && rankOf(target) > rankOf(file))
      .map(({ target }) => `${file} -> ${target}`),
  );
}

/** One chain of imports for each cycle among the files, or among what `groupOf` puts them in. */
function cycles(graph: Graph, groupOf = (file: string) => file) {
  const edges = new Map<string, Set<string>>();
  for (const [file, imports] of graph) {
    const from = groupOf(file);
    const targets = imports
      .filter(({ target }) => graph.has(target))
      .map(({ target }) => groupOf(target));
    edges.set(from, new Set([...(edges.get(from) ?? []), ...targets.filter((to) => to !== from)]));
  }
  const [found, done] = [new Array<string>(), new Set<string>()];
  const visit = (node: string, path: string[]) => {
    if (path.includes(node)) found.push([...path.slice(path.indexOf(node)), node].join(' -> '));
    else if (!done.has(node))
      for (const next of edges.get(node) ?? []) visit(next, [...path, node]);
    done.add(node);
  };
  for (const node of edges.keys()) visit(node, []);
  return found;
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
    expect(files).toContain('src/core/json/json.ts');
    expect(files.filter((file) => rankOf(file) < 0)).toEqual([]);
  });

  it('imports one way', () => expect(wrongWay(graph)).toEqual([]));

  it('has no cycle of files', () => expect(cycles(graph)).toEqual([]));

  it('has no cycle of folders', () => expect(cycles(graph, dirname)).toEqual([]));

  it("keeps a gate's static imports to 15,000 lines of code", () => {
    const loaded = new Set(['gate-runtime/process/start.ts']);
    for (const file of loaded) {
      for (const { target, typeOnly, lazy } of graph.get(file)!) {
        if (graph.has(target) && !typeOnly && !lazy) loaded.add(target);
      }
    }
    const lines = [...loaded].flatMap((file) => readFileSync(join(ROOT, file), 'utf8').split('\n'));
    const code = lines.filter((line) => !/^\s*($|\/\/|\/\*|\* |\*\/|\*$)/.test(line));
    expect(loaded).toContain('src/core/admission/admit.ts');
    expect(code.length).toBeLessThanOrEqual(15_000);
  });

  it('gives the gate no oclif, ink or Sigstore signing code', () => {
    expect(loadedByTheGate(graph)).toEqual([]);
  });
});

describe('these checks', () => {
  it('see an upward import, even of a type', () => {
    const graph = graphOf({
      'src/core/json/a.ts': "import type { B } from '../lease/b.js';",
      'src/core/lease/b.ts': "import '../json/a.js';",
    });
    expect(wrongWay(graph)).toEqual(['src/core/json/a.ts -> src/core/lease/b.ts']);
  });

  it('see a cycle of folders whose files form none, and one of types', () => {
    const files = { 'a/1.ts': "import './b/2.js';", 'a/b/2.ts': "import '../3.js';", 'a/3.ts': '' };
    expect(cycles(graphOf(files))).toEqual([]);
    expect(cycles(graphOf(files), dirname)).toEqual(['a -> a/b -> a']);
    const closed = graphOf({ ...files, 'a/3.ts': "import type { A } from './1.js';" });
    expect(cycles(closed)).toEqual(['a/1.ts -> a/b/2.ts -> a/3.ts -> a/1.ts']);
  });

  it('see a lazy import two steps from the gate, but not a type', () => {
    const graph = graphOf({
      'gate-runtime/a.ts': "export * from '../src/core/json/b.js'; import type { Box } from 'ink';",
      'src/core/json/b.ts': "await import('@sigstore/sign');",
    });
    expect(loadedByTheGate(graph)).toEqual([
      'gate-runtime/a.ts -> src/core/json/b.ts -> @sigstore/sign',
    ]);
  });
});
