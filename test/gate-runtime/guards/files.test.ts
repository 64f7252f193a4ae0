import { describe, expect, it } from 'vitest';

import { FileMonitor, FileRecord } from '../../../gate-runtime/guards/files.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';

const read = (path: string, allowed = true): FileAccess => ({ path, mode: 'read', allowed });
const write = (path: string, allowed = true): FileAccess => ({ path, mode: 'write', allowed });

function recordOf(accesses: FileAccess[]) {
  const record = new FileRecord();
  for (const access of accesses) record.note(access);
  return record.observed(true);
}

describe("a call's record", () => {
  it('lists each path once, by what was done with it', () => {
    const declared = [read('/b'), read('/a'), read('/b'), write('/d'), write('/c')];
    expect(
      recordOf([...declared, read('/x', false), write('/x', false), read('/x', false)]),
    ).toEqual({
      ...{ read: ['/a', '/b'], written: ['/c', '/d'], exact: true, complete: true },
      undeclared: ['read', 'write'].map((mode) => ({ path: '/x', mode })),
    });
  });

  it.each([
    ['read', (path: string) => read(path)],
    ['written', (path: string) => write(path)],
    ['undeclared', (path: string) => read(path, false)],
  ] as const)('holds 200 paths as %s, and says when there were more', (list, access) => {
    const full = Array.from({ length: 200 }, (_, at) => access(`/${at}`));
    const [again, more] = ['/0', '/200'].map((path) => recordOf([...full, access(path)]));
    expect([again![list].length, again!.complete]).toEqual([200, true]);
    expect([more![list].length, more!.complete]).toEqual([200, false]);
  });

  it('cuts a long path', () => {
    expect(recordOf([read('/'.padEnd(4000, 'a'))]).read).toEqual(['/'.padEnd(400, 'a')]);
  });
});

describe('the file monitor', () => {
  function monitored() {
    const reported: FileAccess[] = [];
    const monitor = new FileMonitor((access) => reported.push(access));
    /** What the server has done and the trace has not yet told. */
    const trailing: FileAccess[] = [];
    /** What the trace tells right behind the next mark. */
    const following: FileAccess[] = [];
    const trace = { isAlive: true };
    monitor.onTrace(async (reached) => {
      trailing.splice(0).forEach(monitor.onFile);
      if (trace.isAlive) reached();
      following.splice(0).forEach(monitor.onFile);
      return trace.isAlive;
    });
    return { monitor, reported, trailing, following, trace, record: new FileRecord() };
  }

  it('gives a call what lies between its marks, however late the trace is', async () => {
    const { monitor, trailing, following, record } = monitored();
    trailing.push(read('/before'));
    await monitor.resume(record);
    trailing.push(read('/during'));
    following.push(read('/after'));
    await monitor.pause(record);
    expect(record.observed(true)).toMatchObject({ read: ['/during'], complete: true });
  });

  it.each(['resume', 'pause'] as const)('owns up to a mark that is lost at %s', async (lost) => {
    const { monitor, trace, record } = monitored();
    for (const step of ['resume', 'pause'] as const) {
      trace.isAlive = step !== lost;
      await monitor[step](record);
    }
    monitor.onFile(read('/after'));
    expect(record.observed(true)).toMatchObject({ read: [], complete: false });
  });

  it('owns up to having no trace', async () => {
    const [monitor, record] = [new FileMonitor(() => undefined), new FileRecord()];
    await monitor.resume(record);
    await monitor.pause(record);
    expect(record.isComplete).toBe(false);
  });

  it('overlooks a read of a setting that libraries look for unasked, and no write of one', () => {
    const { monitor, reported } = monitored();
    [read, write].forEach((access) => monitor.onFile(access('/etc/gai.conf', false)));
    expect(reported).toEqual([write('/etc/gai.conf', false)]);
  });

  it('reports each undeclared attempt once, and a thousand at most', () => {
    const { monitor, reported } = monitored();
    [read('/a'), read('/x', false), read('/x', false), write('/x', false)].forEach(monitor.onFile);
    expect(reported).toEqual([read('/x', false), write('/x', false)]);
    for (let at = 0; at < 1000; at += 1) monitor.onFile(read(`/${at}`, false));
    expect(reported).toHaveLength(1000);
  });
});
