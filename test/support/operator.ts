import { readFileSync, rmSync, writeFileSync } from 'node:fs';

import { afterAll } from 'vitest';

import { readAudit } from '../../gate-runtime/audit/history.js';
import { Home } from '../../src/core/storage/home.js';
import { User } from './cli.js';
import { gateProcess } from './gate-process.js';

const stops: (() => unknown)[] = [];
afterAll(() => Promise.all(stops.map((stop) => stop())));

/** Someone who drafts, signs and serves one server, whose manifest is `m.json`. */
export class Operator extends User {
  command: string[] = [];

  get manifest() {
    return JSON.parse(readFileSync(this.path('m.json'), 'utf8'));
  }

  async draft(command: string[], name = 'com.example/server', flags: string[] = []) {
    this.command = command;
    rmSync(this.path('m.json'), { force: true });
    await this.must([
      'manifest',
      'init',
      '--name',
      name,
      '--out',
      'm.json',
      ...flags,
      '--',
      ...command,
    ]);
  }

  async sign(edit?: (manifest: Operator['manifest']) => unknown) {
    const { manifest } = this;
    if (edit) writeFileSync(this.path('m.json'), JSON.stringify((edit(manifest), manifest)));
    await this.must(['manifest', 'sign', 'm.json']);
  }

  /** Runs a command that takes the server last. */
  on(...args: string[]) {
    return this.json([...args, '--', ...this.command]);
  }

  async serve(...flags: string[]) {
    const child = this.run([
      'gate',
      'serve',
      '--manifest',
      'm.json',
      ...flags,
      '--',
      ...this.command,
    ]);
    stops.push(() => (child.kill(), child));
    return { ...(await gateProcess(child, this.home)), pid: child.pid! };
  }

  /** The audit log's entries of one kind. */
  async audited(event: string) {
    const entries = [];
    for await (const it of readAudit(await Home.open(this.home))) entries.push(it);
    return entries.filter((it) => it.event === event);
  }
}
