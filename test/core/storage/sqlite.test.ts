import { statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { expect, test } from 'vitest';

import { Database } from '../../../src/core/storage/sqlite.js';
import { scratch } from '../../support/cli.js';

const FIRST = 'CREATE TABLE notes (text TEXT) STRICT';
const newPath = () => join(scratch(), 'a.db');

test("is private, and sees another connection's commit at once", async () => {
  const path = newPath();
  const [one, other] = [await Database.open(path, [FIRST]), await Database.open(path, [FIRST])];
  for (const count of [1, 2, 3]) {
    expect(other.run('INSERT INTO notes VALUES (?)', "'; DROP TABLE notes; --")).toBe(1);
    expect(one.all('SELECT text FROM notes')).toHaveLength(count);
  }
  for (const file of [path, `${path}-wal`]) expect(statSync(file).mode & 0o077).toBe(0);
});

test('a query that seldom finds a row misses none, and hides no failure', async () => {
  const path = newPath();
  const [one, other] = [await Database.open(path, [FIRST]), await Database.open(path, [FIRST])];
  for (const count of [0, 1, 2]) {
    expect(one.all('SELECT 1 FROM notes')).toHaveLength(count);
    expect(one.ifAny('SELECT text FROM notes')).toHaveLength(count);
    other.run("INSERT INTO notes VALUES ('a')");
  }
  other.run('DROP TABLE notes');
  expect(() => one.ifAny('SELECT text FROM notes')).toThrow(/no such table/);
});

test('a transaction that throws leaves nothing', async () => {
  const database = await Database.open(newPath(), [FIRST]);
  const work = () => {
    database.run('INSERT INTO notes VALUES (?)', 'a');
    throw new Error('No.');
  };
  expect(() => database.transaction(work)).toThrow('No.');
  expect(database.transaction(() => database.all('SELECT * FROM notes'))).toEqual([]);
});

test('upgrades an older file and refuses a newer one', async () => {
  const path = newPath();
  (await Database.open(path, [FIRST])).run('INSERT INTO notes VALUES (?)', 'a');
  const newer = await Database.open(path, [FIRST, 'ALTER TABLE notes ADD at INTEGER']);
  expect(newer.all('SELECT * FROM notes')).toEqual([{ text: 'a', at: null }]);
  await expect(Database.open(path, [FIRST])).rejects.toThrow('written by a newer acle');
});

test('names a damaged file and does not start afresh', async () => {
  const path = newPath();
  writeFileSync(path, 'This is not a database. '.repeat(100));
  await expect(Database.open(path, [FIRST])).rejects.toThrow(`The database ${path} failed`);
});
