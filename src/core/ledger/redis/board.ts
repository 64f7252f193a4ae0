import type { Script } from './link.js';
import { GRACE_MS, guarded } from './prelude.js';
import type { Store } from './store.js';

export interface Notice {
  readonly id: string;
  readonly expiresAt: number;
  readonly body: string;
  readonly answer: string | undefined;
}

/** A board is one hash, from id to `EXPIRY ANSWER JSON`, with `-` for no answer. */
const BOARD = `
local board = KEYS[#KEYS]
local function expiryOf(text) return tonumber(string.match(text, '^%d+')) end
local text = a.id and call('HGET', board, a.id)
`;

const POST = guarded(
  'plain',
  `${BOARD}
if not text then
  local all, before = call('HGETALL', board), forgetBefore()
  for i = 1, #all, 2 do
    if expiryOf(all[i + 1]) < before then call('HDEL', board, all[i]) end
  end
end
call('HSET', board, a.id, a.text)
if call('PTTL', board) < a.keepMs then call('PEXPIRE', board, int(a.keepMs)) end
return {'ok'}`,
);

const LIST = guarded(
  'plain',
  `${BOARD} local all = call('HVALS', board) table.insert(all, 1, 'ok') return all`,
);

const READ = guarded('plain', `${BOARD} return {'ok', text or nil}`);

const ANSWER = guarded(
  'durable',
  `${BOARD}
local at, rest = string.match(text or '', '^(%d+) %- (.*)$')
if not at or tonumber(at) <= a.now then return {'gone'} end
call('HSET', board, a.id, at .. ' ' .. a.answer .. ' ' .. rest)
return {'ok'}`,
);

const TAKE = guarded('durable', `${BOARD} call('HDEL', board, a.id) return {'ok', text or nil}`);

/** Short-lived notices that every gate of a ledger sees. One that has expired is not there. */
export class RedisBoard {
  constructor(private readonly store: Store) {}

  async post(board: string, { id, expiresAt, body }: Omit<Notice, 'answer'>): Promise<void> {
    const text = `${Math.ceil(expiresAt)} - ${JSON.stringify({ id, body })}`;
    const keepMs = Math.max(0, expiresAt - this.store.clock()) + GRACE_MS;
    await this.#run(POST, board, id, { text, keepMs });
  }

  async list(board: string): Promise<Notice[]> {
    return this.#live(await this.#run(LIST, board, ''));
  }

  async read(board: string, id: string): Promise<Notice | undefined> {
    return this.#live(await this.#run(READ, board, id))[0];
  }

  async answer(board: string, id: string, answer: string): Promise<boolean> {
    return (await this.#run(ANSWER, board, id, { answer }))[0] === 'ok';
  }

  async take(board: string, id: string): Promise<Notice | undefined> {
    return (await this.#run(TAKE, board, id)).slice(1).map(noticeOf)[0];
  }

  /** The id is escaped twice, since Redis's JSON parser refuses half a surrogate pair. */
  #run(script: Script, board: string, id: string, input: object = {}): Promise<string[]> {
    return this.store.run(script, { ...input, id: JSON.stringify(id) }, `board:${board}`);
  }

  #live([, ...texts]: string[]): Notice[] {
    return texts.map(noticeOf).filter(({ expiresAt }) => expiresAt > this.store.clock());
  }
}

function noticeOf(text: string): Notice {
  const [expiresAt, answer] = text.split(' ', 2);
  const posted = JSON.parse(text.slice(text.indexOf('{'))) as Pick<Notice, 'id' | 'body'>;
  return { ...posted, expiresAt: Number(expiresAt), answer: answer === '-' ? undefined : answer };
}
