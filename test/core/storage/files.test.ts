import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';

import { describe, expect, it } from 'vitest';

import { decodeText, parseUserJson, readUserText } from '../../../src/core/config/user-file.js';
import { Home, homeLocation } from '../../../src/core/storage/home.js';
import { createFile, replaceFile } from '../../../src/core/storage/write-file.js';
import { scratch } from '../../support/cli.js';

const modeOf = (path: string) => statSync(path).mode & 0o777;

describe("a user's file", () => {
  const text = '{"a":"żółw 🐢"}';
  it('is read as UTF-8, or as its byte order mark says', () => {
    const little = () => Buffer.from(`\ufeff${text}`, 'utf16le');
    for (const bytes of [
      Buffer.from(text),
      Buffer.from(`\ufeff${text}`),
      little(),
      little().swap16(),
    ]) {
      expect(decodeText(bytes, 'f')).toBe(text);
    }
    expect(decodeText(Buffer.from('\0{"a":1}'), 'f')).toBe('\0{"a":1}');
  });

  it('is refused in another encoding, and when missing', async () => {
    expect(() => decodeText(Buffer.from('"é"', 'latin1'), 'f')).toThrow('Save it as UTF-8');
    await expect(readUserText(join(scratch(), 'x'), 'lease')).rejects.toThrow('no such file');
  });

  it.each([
    [' \n', 'f is empty'],
    ['{\n  "a": hunter2\n}', /^f:2:8: invalid symbol\. Correct/],
    ['{"a":1,\n"a":2}', 'f:2:1: the key "a" appears twice'],
    ['['.repeat(100_000), /^f:1:\d+: /],
  ])('has its fault placed (%#)', async (json, message) => {
    await expect(parseUserJson(json, 'f')).rejects.toThrow(message);
  });
});

describe('writing', () => {
  it('lets exactly one of many racers create a file', async () => {
    const folder = scratch();
    const path = join(folder, 'f');
    const won = await Promise.all(
      Array.from({ length: 20 }, (_, n) => createFile(path, `${n}`, 0o600)),
    );
    expect(won.filter(Boolean)).toHaveLength(1);
    expect(readFileSync(path, 'utf8')).toBe(`${won.indexOf(true)}`);
    expect(modeOf(path)).toBe(0o600);
    expect(readdirSync(folder)).toEqual(['f']);
  });

  it('replaces through a link, and keeps the link', async () => {
    const folder = scratch();
    writeFileSync(join(folder, 'real'), 'old');
    symlinkSync('real', join(folder, 'link'));
    await replaceFile(join(folder, 'link'), 'new');
    expect(readFileSync(join(folder, 'real'), 'utf8')).toBe('new');
    expect(lstatSync(join(folder, 'link')).isSymbolicLink()).toBe(true);
  });

  it("doesn't open up a private file that it replaces", async () => {
    const path = join(scratch(), 'f');
    writeFileSync(path, 'old');
    chmodSync(path, 0o600);
    await replaceFile(path, 'new');
    expect(modeOf(path)).toBe(0o600);
  });

  it('takes a long name of wide characters', async () => {
    expect(await createFile(join(scratch(), '語'.repeat(80)), '')).toBe(true);
  });

  it('leaves nothing behind when it fails', async () => {
    const folder = scratch();
    mkdirSync(join(folder, 'f'));
    await expect(replaceFile(join(folder, 'f'), '')).rejects.toThrow('it is a folder');
    expect(readdirSync(folder)).toEqual(['f']);
  });
});

describe('the home', () => {
  it('is where ACLE_HOME or an absolute XDG_DATA_HOME says', () => {
    expect(homeLocation({ ACLE_HOME: '/a', XDG_DATA_HOME: '/x' })).toBe('/a');
    expect(homeLocation({ ACLE_HOME: '', XDG_DATA_HOME: '/x' })).toBe('/x/acle');
    expect(homeLocation({ XDG_DATA_HOME: 'x' })).toMatch(/\.local\/share\/acle$/);
  });

  it('is private, and can be made by many at once', async () => {
    const root = join(scratch(), 'a', 'home');
    const homes = await Promise.all(Array.from({ length: 10 }, () => Home.open(root)));
    expect([modeOf(root), modeOf(await homes[0].folder('keys'))]).toEqual([0o700, 0o700]);
  });

  it('refuses a newer format, and a file in its place', async () => {
    const root = scratch();
    writeFileSync(join(root, 'home.json'), '{"format":2}');
    await expect(Home.open(root)).rejects.toThrow('newer acle');
    await expect(Home.open(join(root, 'home.json'))).rejects.toThrow('Set ACLE_HOME');
  });
});
