import { describe, expect, it } from 'vitest';

import { FileMonitor, FileRecord } from '../../../gate-runtime/guards/files.js';
import type { FileAccess } from '../../../gate-runtime/sandbox/options.js';
import { lacks, SANDBOX } from '../../support/programs.js';
import { launched, mapped } from '../../support/sandbox.js';
import { Site } from '../../support/workloads.js';

function monitored() {
  const logged: string[] = [];
  const monitor = new FileMonitor(({ mode, path }) => logged.push(`${mode} ${path}`));
  return { monitor, logged, record: new FileRecord() };
}

describe('file monitoring', () => {
  it.each<[FileAccess, number]>([
    [{ mode: 'read', path: '/etc/host.conf', allowed: false }, 0],
    [{ mode: 'read', path: '/etc/gai.conf', allowed: false }, 0],
    [{ mode: 'write', path: '/etc/host.conf', allowed: false }, 1],
    [{ mode: 'read', path: '/etc/shadow', allowed: false }, 1],
    [{ mode: 'read', path: '/srv/etc/host.conf', allowed: false }, 1],
  ])('counts %j as %i undeclared', async (access, count) => {
    const { monitor, logged, record } = monitored();
    monitor.onTrace(async (reached) => (reached(), true));
    await monitor.resume(record);
    monitor.onFile(access);
    expect([logged.length, record.observed(true).undeclared.length]).toEqual([count, count]);
  });

  it('records a read of such a setting where it is declared', async () => {
    const { monitor, record } = monitored();
    monitor.onTrace(async (reached) => (reached(), true));
    await monitor.resume(record);
    monitor.onFile({ mode: 'read', path: '/etc/gitconfig', allowed: true });
    expect(record.observed(true).read).toEqual(['/etc/gitconfig']);
  });

  it.skipIf(lacks(...SANDBOX, 'strace'))('says nothing of a real lookup of a name', async () => {
    const site = new Site({ 'private/key': '' });
    const { monitor, logged } = monitored();
    const terms = { routing: mapped('api.test'), always: ['api.test:443'] };
    const { act, server } = await launched({ onFile: monitor.onFile }, terms);
    expect(await act('shell', { script: 'getent ahosts api.test' })).toContain('api.test');
    await act('read', { path: site.path('private/key') });
    await act('read', { path: site.path('private/missing') });
    await act('write', { path: site.path('private/new') });
    await server.stop();
    expect(logged).toEqual([
      `read ${site.path('private/key')}`,
      `write ${site.path('private/new')}`,
    ]);
  });
});
