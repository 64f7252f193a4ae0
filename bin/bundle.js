#!/usr/bin/env node
// Joins the built command line and its libraries into one file, which loads several times faster.
import { readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { fileURLToPath } from 'node:url';

import { build } from 'esbuild';

/** Left out: native code, and large libraries that a few commands load. */
const OUTSIDE = [
  ...['libsql', 'sigstore', '@sigstore/*', '@opentelemetry/*', 'prom-client', 'ioredis', 'tar'],
  ...['npm-packlist', 'execa', '@peculiar/x509', 'reflect-metadata', 'tough-cookie'],
  ...['toml-eslint-parser', 'oauth4webapi', 'fflate', 'http-proxy-agent', 'https-proxy-agent'],
  // oclif would load this only for a command that is not built.
  'typescript',
];

const root = fileURLToPath(new URL('..', import.meta.url));
const dist = join(root, 'dist');

/** bin/run.js gives the bundle `distUrl`, `importBuilt` and `loaded`. */
const ownFiles = {
  name: 'own-files',
  setup({ onLoad }) {
    onLoad({ filter: /\.js$/ }, ({ path }) => {
      const name = relative(dist, path).replaceAll('\\', '/');
      if (name.startsWith('../')) return undefined;
      const url = `new URL('${name}', distUrl)`;
      const contents = readFileSync(path, 'utf8')
        .replaceAll('createRequire(import.meta.url)(', 'require(')
        .replaceAll('import.meta.url', `${url}.href`)
        // ink waits at its top level, which only a real module may do.
        .replace(/import\(('[^']*\/ui\/screen\/[^']*')\)/g, `importBuilt(new URL($1, ${url}))`);
      return { contents: `${contents}\nloaded.files += 1;` };
    });
  },
};

const { outputFiles, metafile } = await build({
  absWorkingDir: root,
  entryPoints: [join(dist, 'src', 'cli.js')],
  format: 'cjs',
  bundle: true,
  platform: 'node',
  target: 'node20.19',
  supported: { 'dynamic-import': false },
  external: OUTSIDE,
  // Its default form finds its own files at run time.
  alias: { 'jsonc-parser': 'jsonc-parser/lib/esm/main.js' },
  plugins: [ownFiles],
  legalComments: 'none',
  metafile: true,
  write: false,
  logLevel: 'error',
});

function licenceOf(folder) {
  const { name, version, license } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  const files = readdirSync(folder).filter((file) => /^(licen[sc]e|notice|copying)/i.test(file));
  const texts = files.map((file) => readFileSync(join(folder, file), 'utf8').trim());
  return [`# ${name} ${version} (${license})`, ...texts].join('\n\n');
}

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [],
);
const licences = [...new Set(folders)].map((folder) => licenceOf(join(root, folder)));

// esbuild leaves patterns as they are, and one wide character doubles the source in memory.
const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
const code = outputFiles[0].text.replace(/[\u0080-\uffff]/g, escaped);
const files = {
  'acle.licenses.txt': licences.join('\n\n'),
  'acle.bundle.js': `(function (module, require, distUrl, importBuilt, loaded) {${code}})\n`,
};
for (const [name, text] of Object.entries(files)) {
  // A command that starts meanwhile gets a whole file.
  writeFileSync(join(dist, `${name}.new`), text);
  renameSync(join(dist, `${name}.new`), join(dist, name));
}
