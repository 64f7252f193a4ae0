import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';

import { execa } from 'execa';
import { create } from 'tar';
import { onTestFinished } from 'vitest';

import { Site } from './workloads.js';

/** A loopback listener that answers 404 to whatever `answer` gives nothing for. */
export async function serve(answer: (path: string, request: IncomingMessage) => unknown) {
  const requests: string[] = [];
  const server = createServer((request, response) => {
    const path = decodeURIComponent(request.url ?? '');
    requests.push(path);
    const body = answer(path, request) as string | Buffer | undefined;
    const type = path.endsWith('/') ? { 'content-type': 'text/html' } : {};
    response.writeHead(body ? 200 : 404, { ...type, 'cache-control': 'no-store' }).end(body);
  });
  await new Promise<void>((ready) => server.listen(0, '127.0.0.1', ready));
  const close = () => void (server.close(), server.closeAllConnections());
  onTestFinished(close);
  const endpoint = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  return { url: `http://${endpoint}`, endpoint, requests, close };
}

function archive(top: string, files: Record<string, string | object>) {
  const site = new Site(
    Object.fromEntries(Object.entries(files).map(([n, t]) => [`${top}/${n}`, t])),
  );
  create({ gzip: true, sync: true, cwd: site.cwd, file: site.path('packed') }, [top]);
  return readFileSync(site.path('packed'));
}

/** A stand-in for an npm registry. The last release of a name is its `latest`. */
export async function npmRegistry(token?: string) {
  const served = new Map<string, Buffer | string>();
  const versions: Record<string, Record<string, object>> = {};
  const listener = await serve((path, { headers }) =>
    token === undefined || headers.authorization === `Bearer ${token}` ? served.get(path) : '',
  );
  function release(name: string, version: string, files: Record<string, string>, more = {}) {
    const bin = 'cli.js' in files ? { bin: { [name.replace(/.*\//, '')]: 'cli.js' } } : {};
    const descriptor = { name, version, ...bin, ...more };
    const path = `/${name}/-/${version}.tgz`;
    served.set(path, archive('package', { 'package.json': descriptor, ...files }));
    (versions[name] ??= {})[version] = { ...descriptor, dist: { tarball: listener.url + path } };
    const all = { name, 'dist-tags': { latest: version }, versions: versions[name] };
    served.set(`/${name}`, JSON.stringify(all));
  }
  /** Publishes what a packer made. */
  function upload(descriptor: { name: string; version: string }, tarball: Buffer) {
    release(descriptor.name, descriptor.version, {}, descriptor);
    served.set(`/${descriptor.name}/-/${descriptor.version}.tgz`, tarball);
  }
  return { ...listener, release, upload };
}

const ZIP = `
import json, sys, zipfile
def write(path, files):
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items(): wheel.writestr(name, text)
`;

interface PythonRelease {
  /** The body of the module's `main`. */
  main?: string;
  metadata?: string[];
  files?: Record<string, string>;
  /** Publishes only source, whose build first runs this. */
  build?: string;
}

/** A stand-in for a Python package index. */
export async function pythonIndex() {
  const [shelf, pythons] = [new Site(), new Map<string, string | undefined>()];
  const listener = await serve((path) => {
    const [, name, file] = path.split('/');
    const names = readdirSync(shelf.cwd).filter((it) => it.startsWith(`${name}-`));
    if (file) return names.includes(file) ? readFileSync(shelf.path(file)) : undefined;
    const link = (it: string) =>
      `<a href="${it}" data-requires-python="${pythons.get(it) ?? '>=3'}">${it}</a>`;
    return names.map(link).join('');
  });
  async function release(name: string, version: string, about: PythonRelease = {}) {
    const { main, metadata = [], build } = about;
    const info = `${name}-${version}.dist-info`;
    const headers = ['Metadata-Version: 2.1', `Name: ${name}`, `Version: ${version}`, ...metadata];
    const files = {
      [`${name}.py`]: `VERSION = "${version}"\ndef main():\n    ${main ?? 'print(VERSION)'}\n`,
      [`${info}/METADATA`]: `${headers.join('\n')}\n`,
      [`${info}/WHEEL`]: 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n',
      [`${info}/entry_points.txt`]: `[console_scripts]\n${name} = ${name}:main\n`,
      ...about.files,
    };
    const record = [...Object.keys(files), `${info}/RECORD`].map((it) => `${it},,\n`).join('');
    const all = JSON.stringify({ ...files, [`${info}/RECORD`]: record });
    const wheel = `${name}-${version}-py3-none-any.whl`;
    pythons.set(wheel, /^Requires-Python: (.*)/m.exec(metadata.join('\n'))?.[1]);
    if (build === undefined) {
      const script = `${ZIP}write(sys.argv[1], json.loads(sys.argv[2]))`;
      await execa('/usr/bin/python3', ['-c', script, shelf.path(wheel), all]);
      return;
    }
    const backend = `${ZIP}def build_wheel(to, *a, **k):\n    ${build}\n    write(to + "/${wheel}", json.load(open("all.json")))\n    return "${wheel}"\n`;
    const source = archive(`${name}-${version}`, {
      'pyproject.toml': `[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n[project]\nname = "${name}"\nversion = "${version}"\n`,
      'backend.py': backend,
      'all.json': all,
    });
    writeFileSync(shelf.path(`${name}-${version}.tar.gz`), source);
  }
  return { ...listener, release, folder: shelf.cwd };
}
