import type { SignedNotice } from '../manifest/notice.js';
import type { Release } from '../manifest/reference.js';
import { compareVersions } from '../manifest/version.js';
import { Database, type SqlValue } from '../storage/sqlite.js';

const MIGRATIONS = [
  `CREATE TABLE versions (
     id INTEGER PRIMARY KEY,
     name TEXT NOT NULL,
     version TEXT NOT NULL,
     digest TEXT NOT NULL UNIQUE,
     signer TEXT NOT NULL,
     server TEXT NOT NULL,
     words TEXT NOT NULL,
     status TEXT NOT NULL DEFAULT 'active',
     notice TEXT,
     latest INTEGER NOT NULL DEFAULT 0,
     published TEXT NOT NULL,
     updated TEXT NOT NULL,
     UNIQUE (name, version)
   );
   CREATE INDEX latest_versions ON versions (latest, id);
   CREATE TABLE files (digest TEXT PRIMARY KEY, manifest TEXT NOT NULL, bundle TEXT NOT NULL);
   CREATE VIRTUAL TABLE all_words USING fts5 (words, tokenize = 'trigram');
   CREATE VIRTUAL TABLE latest_words USING fts5 (words, tokenize = 'trigram');`,
];

/** A version as it is stored. `signer`, `server` and `notice` are JSON text. */
export interface Row extends Release {
  readonly id: number;
  readonly digest: string;
  readonly signer: string;
  readonly server: string;
  /** What a search looks in. */
  readonly words: string;
  readonly status: 'active' | 'deprecated' | 'revoked';
  readonly notice: string | null;
  readonly latest: 0 | 1;
  readonly published: string;
  readonly updated: string;
}

/** A manifest and its bundle, in base64. */
interface Files {
  readonly manifest: string;
  readonly bundle: string;
}

export interface Query {
  readonly search: string;
  /** `latest`, an exact version, or any. */
  readonly version: string | undefined;
  readonly updatedSince: string | undefined;
  readonly includeRevoked: boolean;
  readonly afterId: number;
  readonly limit: number;
}

/** An acle registry's SQLite file. Each read uses an index, so it stays quick as the file grows. */
export class RegistryStore {
  private constructor(private readonly database: Database) {}

  static async open(path: string): Promise<RegistryStore> {
    return new RegistryStore(await Database.open(path, MIGRATIONS));
  }

  transaction<T>(work: () => T): T {
    return this.database.transaction(work);
  }

  find({ name, version }: Release): Row | undefined {
    return version === 'latest'
      ? this.#rows('WHERE name = ? AND +latest = 1', name)[0]
      : this.#rows('WHERE name = ? AND version = ?', name, version)[0];
  }

  findDigest(digest: string): Row | undefined {
    return this.#rows('WHERE digest = ?', digest)[0];
  }

  /** Newest first. */
  versionsOf(name: string, limit = -1): Row[] {
    return this.#rows('WHERE name = ? ORDER BY id DESC LIMIT ?', name, limit);
  }

  files(digest: string): Files | undefined {
    return this.database.all<Files>('SELECT * FROM files WHERE digest = ?', digest)[0];
  }

  /** In the order of publication, which a later insert can't disturb between pages. */
  list({ search, version, updatedSince, includeRevoked, afterId, limit }: Query): Row[] {
    const words = version === 'latest' ? 'latest_words' : 'all_words';
    const index = search === '' ? undefined : words;
    const id = index ? `${index}.rowid` : 'id';
    const conditions: [string, SqlValue | undefined][] = [
      [`${id} > CAST(? AS INTEGER)`, afterId],
      [`${words} MATCH ?`, index && phraseOf(search)],
      version === 'latest' ? ['latest = ?', 1] : ['version = ?', version],
      ['updated >= ?', updatedSince],
      ['status != ?', includeRevoked ? undefined : 'revoked'],
    ];
    const used = conditions.filter((it): it is [string, SqlValue] => it[1] !== undefined);
    const tables = index ? `${index} CROSS JOIN versions ON id = ${id}` : 'versions';
    const where = used.map(([condition]) => condition).join(' AND ');
    const sql = `SELECT versions.* FROM ${tables} WHERE ${where} ORDER BY ${id} LIMIT ?`;
    return this.database.all<Row>(sql, ...used.map(([, value]) => value), limit);
  }

  add(
    row: Pick<Row, 'name' | 'version' | 'digest' | 'signer' | 'server' | 'words' | 'published'>,
    files: Files,
  ): void {
    const { name, version, digest, signer, server, words, published } = row;
    const { database } = this;
    database.run(
      `INSERT INTO versions (name, version, digest, signer, server, words, published, updated)
       VALUES (?, ?, ?, ?, ?, ?, ?, ?)`,
      ...[name, version, digest, signer, server, words, published, published],
    );
    database.run(
      'INSERT INTO all_words (rowid, words) VALUES (last_insert_rowid(), ?)',
      indexed(words),
    );
    database.run('INSERT INTO files VALUES (?, ?, ?)', digest, files.manifest, files.bundle);
    this.#electLatest(name, published);
  }

  setNotice(row: Row, status: Row['status'], notice: SignedNotice, now: string): void {
    const sql = 'UPDATE versions SET status = ?, notice = ?, updated = ? WHERE id = ?';
    this.database.run(sql, status, JSON.stringify(notice), now, row.id);
    this.#electLatest(row.name, now);
  }

  close(): void {
    this.database.close();
  }

  /** The highest version that is not revoked. */
  #electLatest(name: string, now: string): void {
    const rows = this.versionsOf(name);
    const was = rows.find(({ latest }) => latest === 1);
    const [is] = rows
      .filter(({ status }) => status !== 'revoked')
      .sort((a, b) => compareVersions(b.version, a.version));
    if (was === is) return;
    const mark = 'UPDATE versions SET latest = ?, updated = ? WHERE id = ?';
    if (was) {
      this.database.run(mark, 0, now, was.id);
      this.database.run('DELETE FROM latest_words WHERE rowid = CAST(? AS INTEGER)', was.id);
    }
    if (is) {
      this.database.run(mark, 1, now, is.id);
      this.database.run(
        'INSERT INTO latest_words (rowid, words) VALUES (CAST(? AS INTEGER), ?)',
        is.id,
        indexed(is.words),
      );
    }
  }

  #rows(clause: string, ...values: SqlValue[]): Row[] {
    return this.database.all<Row>(`SELECT * FROM versions ${clause}`, ...values);
  }
}

/**
 * A trigram index can't find fewer than three characters. So the text is indexed a second time with
 * a control character, which no search holds, around each of its characters.
 */
function indexed(words: string): string {
  return words + spaced(words);
}

function spaced(text: string): string {
  return ['', ...Array.from(text), ''].join('\x1f');
}

function phraseOf(search: string): string {
  const { length } = Array.from(search);
  const short = length === 2 ? spaced(search).slice(1, -1) : spaced(search);
  const text = length > 2 ? search : short;
  return `"${text.replaceAll('"', '""')}"`;
}
