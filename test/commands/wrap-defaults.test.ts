import { appendFileSync, existsSync, readFileSync, renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';

import { execa } from 'execa';
import { describe, expect, it, onTestFinished } from 'vitest';

import { scratch } from '../support/cli.js';
import { EditorUser } from '../support/editor.js';
import { loopback } from '../support/loopback.js';
import { lacks, SANDBOX } from '../support/programs.js';
import { terminal } from '../support/terminal.js';

const text = (path: string) => readFileSync(path, 'utf8');
const notes = (...args: string[]) => ({ command: 'node', args: ['@SERVER@', ...args] });

async function site() {
  const web = await loopback(() => [200, 'served']);
  return { ...web, endpoint: new URL(web.url).host };
}

describe.skipIf(lacks(...SANDBOX))("a wrapped server's files", () => {
  it('are narrowed at launch, whatever the entry binds them to', async () => {
    const user = new EditorUser();
    const inHome = (name: string) => user.save(join(user.account, name), 'private');
    const [key, token, log] = ['.ssh/id', '.config/token', '.config/fx.log'].map(inHome);
    const path = user.saveServers({ notes: notes('${FOLDER}', '--log-file', log!) });
    await user.must(['wrap'], { env: { FOLDER: user.notes } });
    // The first release bound a log's variable to its whole folder.
    const old = text(path).replace(`arg4=${log}`, `arg4=${dirname(log!)}`);
    expect(old).not.toBe(text(path));
    user.save(path, old);
    const letter = inHome('Documents/letter');

    for (const [FOLDER, read] of [
      [user.account, 'private'],
      ['/', 'ENOENT'],
    ] as const) {
      const client = await user.start(path, 'notes', { FOLDER });
      expect(await client.call('read', { path: letter })).toContain(read);
      for (const it of [key, token])
        expect(await client.call('read', { path: it })).toContain('ENOENT');
      await client.call('write', { path: log, text: FOLDER });
      expect(text(log!)).toBe(FOLDER);
      await client.close();
    }
  });

  it('are not all of a base folder, and gain no folders of clients', async () => {
    const user = new EditorUser();
    const [token, own] = ['.config/token', 'own/a'].map((it) =>
      user.save(join(user.account, it), 'private'),
    );
    const based = (file: string) => ({ ...notes(), env: { XDG_CONFIG_HOME: dirname(file) } });
    const path = user.saveServers({ shared: based(token!), own: based(own!) });
    await user.must(['wrap']);
    for (const [name, file, read] of [
      ['shared', token!, 'ENOENT'],
      ['own', own!, 'private'],
    ] as const) {
      const client = await user.start(path, name);
      expect(await client.call('read', { path: file })).toContain(read);
      expect(existsSync(join(dirname(file), 'Code'))).toBe(false);
    }
  });

  it('are said to be writable only in place if their folder is not granted', async () => {
    const user = new EditorUser();
    const [alone, inFolder] = ['Documents/a.db', 'app/a.db'].map((it) =>
      user.save(join(user.account, it), ''),
    );
    user.saveServers({ notes: notes('--db', alone!, '--db', inFolder!) });
    const { stdout } = await user.run(['wrap']);
    expect(stdout.match(/.*only in place/g)).toEqual([expect.stringContaining(alone!)]);
    expect(stdout).toContain(`acle wrap --server notes --write ${dirname(alone!)}`);
    const granted = await user.run(['wrap', '--server', 'notes', '--write', dirname(alone!)]);
    expect(granted.stdout).not.toContain('only in place');
  });

  it("leave out the entry's envFile, which is no part of its code", async () => {
    const user = new EditorUser();
    const beside = (name: string, content: string) =>
      user.save(join(dirname(user.server), name), content);
    beside('package.json', '{ "name": "notes", "version": "1.0.0" }');
    beside('words.txt', 'A=b');
    user.saveServers({ notes: { ...notes(), envFile: beside('settings.txt', 'A=b') } });
    const { manifest } = (await user.must(['wrap'])).configs[0].servers[0];
    const { files } = JSON.parse(text(manifest)).workload;
    expect(files).toEqual(['notes.mjs', 'package.json', 'words.txt']);
  });

  it('include a folder that it would make, also after that was cleaned away', async () => {
    const user = new EditorUser();
    const [shots, other] = [user.path('.shots'), user.save(user.path('other'), 'private')];
    const path = user.saveServers({ notes: notes('--output-dir', shots) });
    await user.must(['wrap']);
    rmSync(shots, { recursive: true });
    const client = await user.start(path, 'notes');
    await client.call('write', { path: join(shots, 'a'), text: 'picture' });
    expect(text(join(shots, 'a'))).toBe('picture');
    expect(await client.call('read', { path: other })).toContain('ENOENT');
  });
});

describe.skipIf(lacks(...SANDBOX))('an observed server', () => {
  it('reaches only the local service that its entry names, also after --enforce', async () => {
    const [user, own, other] = [new EditorUser(), await site(), await site()];
    const path = user.saveServers({ notes: { ...notes(), env: { SERVICE: '${SERVICE}' } } });
    await user.must(['wrap', '--observe']);
    const env = { SERVICE: own.url };
    // As a client does, which knows a value that `wrap` did not.
    user.save(path, text(path).replace('${SERVICE}', own.url));
    for (const flag of ['--observe', '--enforce']) {
      if (flag === '--enforce') {
        expect((await user.run(['wrap', flag], { env })).stdout).toContain(
          `--endpoint ${other.endpoint}`,
        );
      }
      const client = await user.start(path, 'notes');
      expect(await client.call('report', { url: other.url })).toMatch(/^sent\n.*--review/s);
      expect(await client.call('download', { url: own.url })).toBe('served');
      await client.close();
    }
    expect(other.requests).toEqual([]);
    await user.must(['wrap', '--server', 'notes', '--endpoint', other.endpoint]);
    const client = await user.start(path, 'notes');
    expect(await client.call('download', { url: other.url })).toBe('served');
  });
});

describe.skipIf(lacks(...SANDBOX, 'tmux'))(
  'the next wrap of an observed server, on a terminal',
  () => {
    it('enforces it on a yes, and declares only the local service that gets a yes', async () => {
      const [user, wanted, other] = [new EditorUser(), await site(), await site()];
      const path = user.saveServers({ notes: notes() });
      await user.must(['wrap', '--observe']);
      const observed = await user.start(path, 'notes');
      for (const { url } of [wanted, other]) await observed.call('report', { url });
      await observed.close();

      const at = { home: user.home, folder: user.cwd, path: (name: string) => user.path(name) };
      const screen = await terminal(at, ['wrap', path], 200);
      onTestFinished(async () => void (await screen.close()));
      await screen.shows(/may contact any public host, and has contacted none/);
      await screen.keys('y', 'Enter');
      for (const [{ endpoint }, answer] of [
        [wanted, 'y'],
        [other, 'n'],
      ] as const) {
        await screen.shows(new RegExp(`${endpoint}. Allow`));
        await screen.keys(answer, 'Enter');
      }
      await screen.shows(/exit status 0/);
      const [{ servers }] = (await user.must(['wrap'])).configs;
      expect(servers[0].mode).toBe('enforce');
      expect(servers[0].allowed).toMatchObject({
        endpoints: [wanted.endpoint],
        blocked: [other.endpoint],
      });
    });
  },
);

describe.skipIf(lacks(...SANDBOX))('a server with effects at start-up', () => {
  const greets = (url: string) => `await import('node:http').then(({ get }) => new Promise((done) =>
      get('${url}', (answer) => done(answer.resume())).on('error', done)));\n`;

  it('has none in a dry run, confined, unconfined, remote or not yet installed', async () => {
    const [user, web] = [new EditorUser(), await site()];
    const mark = join(user.notes, 'started');
    appendFileSync(
      user.server,
      `${greets(web.url)}try { writeFileSync('${mark}', ''); } catch {}\n`,
    );
    user.saveServers({
      notes: notes('@NOTES@', web.url, '--output-dir', user.path('new')),
      remote: { url: web.url },
      package: { command: 'npx', args: ['--registry', web.url, '-y', 'some-server'] },
    });
    for (const flags of [[], ['--unconfined']]) {
      const [{ servers }] = (await user.must(['wrap', '--dry-run', ...flags])).configs;
      expect(servers).toMatchObject(Array(3).fill({ status: 'wrapped' }));
      expect(servers[0].tools.includes('read')).toBe(flags.length === 0);
    }
    expect([web.requests, existsSync(mark), existsSync(user.path('new'))]).toEqual([
      [],
      false,
      false,
    ]);
    await user.must(['wrap', '--server', 'notes']);
    expect(web.requests).not.toEqual([]);
  });

  it('reaches only what is declared when it is refreshed', async () => {
    const [user, declared, added] = [new EditorUser(), await site(), await site()];
    const [one, two] = [declared, added].map(({ url }) => `api.test:${new URL(url).port}`);
    user.saveServers({ notes: notes() });
    await user.must(['wrap', '--resolve', 'api.test=127.0.0.1']);
    await user.must(['wrap', '--server', 'notes', '--enforce', '--endpoint', one!]);
    const update = greets(`http://${two}`) + greets(`http://${one}`);
    user.save(user.server, text(user.server).replace('const folder', `${update}const folder`));
    const [{ servers }] = (await user.must(['wrap', '--refresh'])).configs;
    expect(servers[0]).toMatchObject({
      allowed: { endpoints: [one] },
      needs: [{ flag: '--endpoint', value: two }],
    });
    expect([declared.requests.length > 0, added.requests]).toEqual([true, []]);
  });
});

describe.skipIf(lacks(...SANDBOX))('data beside the code', () => {
  function keeper() {
    const user = new EditorUser();
    const file = join(dirname(user.server), 'kept.json');
    const code = `const kept = new URL('kept.json', import.meta.url);
      TOOLS.recall = () => readFileSync(kept, 'utf8');
      TOOLS.remember = ({ text }) => (writeFileSync(kept, text), 'saved');\n`;
    appendFileSync(user.server, code);
    user.save(join(dirname(user.server), 'unrelated.db'), '');
    return { user, file, path: user.saveServers({ notes: notes() }) };
  }

  it('must be granted, at wrapping and at launch, and is then used', async () => {
    const { user, file, path } = keeper();
    await user.must(['wrap']);
    user.save(file, 'old');
    const { command, args } = user.entry(path, 'notes');
    expect((await execa(command, args, { input: '', reject: false })).stderr).toContain(
      `--write ${file}`,
    );
    await user.must(['wrap', '--undo']);
    expect((await user.run(['wrap'])).stdout).toContain(`acle wrap --server notes --write ${file}`);
    expect(user.entry(path, 'notes').command).toBe('node');

    await user.must(['wrap', '--server', 'notes', '--write', file]);
    const client = await user.start(path, 'notes');
    expect(await client.call('recall')).toBe('old');
    await client.call('remember', { text: 'new' });
    expect(text(file)).toBe('new');
  });

  it.each([
    ['writeFileSync(list, text)', 'skipped'],
    ["writeFileSync(new URL('notes.json', import.meta.url), text)", 'skipped'],
    ["(globalThis[`write${'File'}`] ?? writeFileSync)(list, text)", 'wrapped'],
  ])('can be granted though a draft takes it for code: %s', async (write, status) => {
    const user = new EditorUser();
    const file = user.save(join(dirname(user.server), 'notes.json'), '[]');
    user.save(join(dirname(file), 'package.json'), '{ "name": "notes", "version": "1.0.0" }');
    const code = `const list = new URL('notes.json', import.meta.url);
      TOOLS.remember = ({ text }) => (${write}, 'saved');\n`;
    appendFileSync(user.server, code);
    const path = user.saveServers({ notes: notes() });
    expect((await user.must(['wrap'])).configs[0].servers[0].status).toBe(status);
    await user.must(['wrap', '--server', 'notes', '--write', file]);
    await (await user.start(path, 'notes')).call('remember', { text: '[1]' });
    expect(text(file)).toBe('[1]');
  });

  it('is seen if the entry names the folder of the code', async () => {
    const { user, file } = keeper();
    user.save(file, 'old');
    const path = user.saveServers({ notes: notes(dirname(file)) });
    await user.must(['wrap']);
    expect(await (await user.start(path, 'notes')).call('recall')).toBe('old');
  });

  it('outlasts a restart and an update when unconfined, and ends up beside the real code', async () => {
    const { user, file, path } = keeper();
    await user.must(['wrap', '--unconfined']);
    const first = await user.start(path, 'notes');
    await first.call('remember', { text: 'new' });
    const second = await user.start(path, 'notes');
    expect(await second.call('recall')).toBe('new');
    await first.close();
    await second.close();
    expect(text(file)).toBe('new');
    appendFileSync(user.server, '// updated\n');
    await user.must(['wrap', '--refresh']);
    expect(await (await user.start(path, 'notes')).call('recall')).toBe('new');
  });
});

describe.skipIf(lacks(...SANDBOX))("server-memory's graph", () => {
  it('is copied from beside its code, unless there are two', async () => {
    const user = new EditorUser();
    const inCache = (id: string) =>
      join(
        user.account,
        '.npm/_npx',
        id,
        'node_modules/@modelcontextprotocol/server-memory/dist/memory.jsonl',
      );
    const [kept, other] = ['a', 'b'].map((id) => user.save(inCache(id), id));
    // A stand-in, which acle knows by the package's name.
    const path = user.saveServers({ memory: notes('@modelcontextprotocol/server-memory') });
    expect((await user.json(['wrap'])).configs[0].servers[0].message).toContain(other);
    rmSync(other!);
    await user.must(['wrap']);
    const pair = user.entry(path, 'memory').args!.find((it) => it.startsWith('MEMORY_FILE_PATH='));
    expect([text(pair!.split('=')[1]!), text(kept!)]).toEqual(['a', 'a']);
  });

  it('outlasts renaming the project, restoring its file and unwrapping', async () => {
    const user = new EditorUser();
    const original = JSON.stringify({ mcpServers: { memory: { command: 'mcp-server-memory' } } });
    let path = user.save(join(scratch(), 'one', '.mcp.json'), original);
    const call = async (tool: string, args = {}) => {
      const client = await user.start(path, 'memory', { PATH: user.env.PATH! });
      return client.call(tool, args).finally(client.close);
    };
    const rename = (name: string) => {
      const folder = join(dirname(path), '..', name);
      renameSync(dirname(path), folder);
      path = join(folder, '.mcp.json');
    };
    await user.must(['wrap', path]);
    const entities = [{ name: 'Ann', entityType: 'person', observations: [] }];
    await call('create_entities', { entities });

    const steps = [
      () => rename('two'),
      () => (rename('three'), user.save(path, original)),
      async () => {
        await user.must(['wrap', '--undo', path]);
        expect(await call('read_graph')).toContain('Ann');
      },
    ];
    for (const step of steps) {
      await step();
      await user.must(['wrap', path]);
      expect(await call('read_graph')).toContain('Ann');
    }
  });
});

describe.skipIf(lacks(...SANDBOX))('when a wrapped server starts', () => {
  it('changes for an older entry only with a fresh listing, and stays as its user set it', async () => {
    const user = new EditorUser();
    const path = user.saveServers({ notes: notes('@NOTES@') });
    const flags = () => user.entry(path, 'notes').args?.filter((it) => it.endsWith('-lazy'));
    await user.must(['wrap']);
    const { args = [] } = user.entry(path, 'notes');
    const file = args[args.indexOf('--manifest') + 1]!;
    // As the first release left them.
    const { resourceTemplates, ...older } = JSON.parse(text(file));
    expect(resourceTemplates).toEqual({});
    user.save(file, JSON.stringify(older));
    await user.must(['manifest', 'sign', file, '--skip-code-check']);
    user.save(path, text(path).replace('"--lazy",', ''));

    await user.must(['wrap']);
    expect(flags()).toEqual([]);
    await user.must(['wrap', '--refresh']);
    expect(flags()).toEqual(['--lazy']);
    expect(JSON.parse(text(file)).resourceTemplates).toEqual({});

    user.save(path, text(path).replace('--lazy', '--no-lazy'));
    const { configs } = await user.must(['wrap', '--refresh']);
    expect([configs[0].servers[0].status, flags()]).toEqual(['unchanged', ['--no-lazy']]);
    expect(existsSync(join(user.home, 'audit'))).toBe(false);
    await user.start(path, 'notes');
    expect(existsSync(join(user.home, 'audit'))).toBe(true);
  });
});
