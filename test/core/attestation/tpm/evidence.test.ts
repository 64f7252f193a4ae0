import { readFileSync, writeFileSync } from 'node:fs';

import fc from 'fast-check';
import { beforeAll, describe, expect, test, vi } from 'vitest';

import { bindingOf } from '../../../../src/core/attestation/evidence.js';
import { tpmChecker } from '../../../../src/core/attestation/tpm/checker.js';
import { Enrolments } from '../../../../src/core/attestation/tpm/enrolment-file.js';
import { localTpm } from '../../../../src/core/attestation/tpm/local.js';
import { parsePcrs } from '../../../../src/core/attestation/tpm/pcrs.js';
import { silentLog } from '../../../../src/core/errors/log.js';
import { digestBytes } from '../../../../src/core/json/digest.js';
import { Home } from '../../../../src/core/storage/home.js';
import { scratch } from '../../../support/cli.js';
import { lacks } from '../../../support/programs.js';
import { Swtpm, TPM_PROGRAMS } from '../../../support/swtpm.js';

const AK = '0x8101AC1E';
const claims = {
  name: 'com.example/fx',
  instance: 'one',
  manifest: digestBytes('manifest'),
  code: digestBytes('code'),
  launch: digestBytes('launch'),
  confinement: 'full',
  isolation: 'shared',
  relaxed: [],
};
const binding = bindingOf('nonce', claims);
const bytes = (text) => Buffer.from(text, 'base64');

function flip(text, at) {
  const data = bytes(text);
  data[at] ^= 1;
  return data.toString('base64');
}

describe.skipIf(lacks(...TPM_PROGRAMS))('TPM evidence', () => {
  let tpm, attester, checker, quote;
  const open = async (at) => localTpm(await Home.open(scratch()), at.tcti, silentLog);
  const read = (name) => readFileSync(tpm.path(name), 'base64');
  const refused = async (proof, reason, over = binding) => {
    await expect(checker.check(proof, over)).rejects.toMatchObject({
      code: 'workload_mismatch',
      message: expect.stringMatching(reason),
    });
  };

  beforeAll(async () => {
    tpm = await Swtpm.start({ certified: false });
    ({ attester, checker } = await open(tpm));
    quote = await attester.attest(binding);
  });

  test('a quote over the nonce and the claims is accepted', async () => {
    await expect(checker.check(quote, binding)).resolves.toEqual({ simulatedTpm: true });
  });

  test('a quote replayed under a new nonce is refused', async () => {
    await refused(quote, /another nonce/, bindingOf('next', claims));
  });

  test.each(Object.keys(claims))('a quote for another %s is refused', async (name) => {
    await refused(quote, /other claims/, bindingOf('nonce', { ...claims, [name]: 'other' }));
  });

  test('a changed PCR is named, cannot be hidden, and passes again after a clean boot', async () => {
    await tpm.tool('pcrextend', `16:sha256=${'1'.repeat(64)}`);
    await checker.check(await attester.attest(binding), binding);

    await tpm.tool('pcrextend', `4:sha256=${'1'.repeat(64)}`, `11:sha256=${'2'.repeat(64)}`);
    const changed = await attester.attest(binding);
    await refused(changed, /^PCR 4, 11 changed/);
    await refused({ ...changed, pcrs: quote.pcrs }, /don't match its digest/);

    await tpm.start();
    await checker.check(await attester.attest(binding), binding);
  });

  test.each([8, 9, 12, 14])('a change of PCR %i is refused', async (pcr) => {
    await tpm.tool('pcrextend', `${pcr}:sha256=${'1'.repeat(64)}`);
    await refused(await attester.attest(binding), RegExp(`^PCR ${pcr} changed`));
    await tpm.start();
  });

  test('the chosen PCRs are the ones that count, until the TPM is enrolled again', async () => {
    const home = await Home.open(scratch());
    await localTpm(home, tpm.tcti, silentLog, parsePcrs('15, 7,7'));
    const restarted = await localTpm(home, tpm.tcti, silentLog);
    const check = async () =>
      restarted.checker.check(await restarted.attester.attest(binding), binding);
    await tpm.tool('pcrextend', `9:sha256=${'1'.repeat(64)}`);
    await check();
    await expect(restarted.checker.check(quote, binding)).rejects.toThrow('--tpm-pcrs 7,15');
    await tpm.tool('pcrextend', `15:sha256=${'1'.repeat(64)}`);
    await expect(check()).rejects.toThrow(/^PCR 15 changed/);
    await expect(localTpm(home, tpm.tcti, silentLog, [7])).rejects.toThrow(/PCRs 7,15.*delete/);
    for (const text of ['', '24', '7,', '0-7', '-1'])
      expect(() => parsePcrs(text)).toThrow('--tpm-pcrs');
    await tpm.start();
  });

  test('an enrolment of format 1 holds its own PCRs, with a Verifier here or elsewhere', async () => {
    const [home, log] = [await Home.open(scratch()), { info: vi.fn(), warn: vi.fn() }];
    await localTpm(home, tpm.tcti, silentLog, [0, 1, 2, 3, 4, 7, 11]);
    const enrolments = await Enrolments.open(home);
    await enrolments.put({
      ...(await enrolments.named(tpm.tcti)),
      format: 1,
      simulated: undefined,
    });
    const old = await localTpm(home, tpm.tcti, log);
    expect(log.warn).toHaveBeenCalledWith(expect.stringContaining('leaves out PCRs 8, 9, 12, 14'));
    await old.checker.check(await old.attester.attest(binding), binding);
    await tpmChecker(enrolments).check(quote, binding);
  });

  test('a simulator is known under any TCTI, also when it has measured a boot', async () => {
    await tpm.tool('pcrextend', `0:sha256=${'1'.repeat(64)}`);
    const disguised = await open({ tcti: `cmd:tpm2_send --tcti=${tpm.tcti}` });
    const { simulated, ...unmarked } = await disguised.attester.attest(binding);
    expect(simulated).toBe(true);
    expect(await disguised.checker.check(unmarked, binding)).toEqual({ simulatedTpm: true });
    await tpm.start();
  });

  test("another TPM's key is not enrolled, and its quote does not pass for ours", async () => {
    const other = await open(await Swtpm.start({ certified: false }));
    const foreign = await other.attester.attest(binding);
    await other.checker.check(foreign, binding);
    await refused(foreign, /not enrolled/);
    await refused({ ...foreign, key: quote.key }, /signature does not match/);
  });

  test('a quote-shaped blob that an unrestricted key of the same TPM signed is refused', async () => {
    const attributes = 'fixedtpm|fixedparent|sensitivedataorigin|userwithauth|sign';
    const template = ['-G', 'ecc256:ecdsa-sha256:null', '-a', attributes];
    writeFileSync(tpm.path('blob'), bytes(quote.attest));
    await tpm.tool('createprimary', '-C', '0x4000000B', ...template, '-c', 'loose');
    await tpm.tool('readpublic', '-c', 'loose', '-o', 'loose.pub');
    await tpm.tool('flushcontext', '-t');
    await tpm.tool('sign', '-c', 'loose', '-g', 'sha256', '-o', 'blob.sig', 'blob');
    await tpm.tool('flushcontext', '-t');
    const forged = { ...quote, key: read('loose.pub'), signature: read('blob.sig') };
    await refused(forged, /not a restricted signing key/);
  });

  test('outside data that the enrolled key signed is refused for its magic number', async () => {
    const attest = flip(quote.attest, 0);
    writeFileSync(tpm.path('blob'), bytes(attest));
    await tpm.tool('hash', '-C', '0x4000000B', '-g', 'sha256', '-t', 'ticket', '-o', 'sum', 'blob');
    await tpm.tool('sign', '-c', AK, '-g', 'sha256', '-d', '-t', 'ticket', '-o', 'sig', 'sum');
    await refused({ ...quote, attest, signature: read('sig') }, /magic number/);
  });

  test('an attestation of the time is not a quote', async () => {
    await tpm.tool(
      'gettime',
      '-c',
      AK,
      '-q',
      binding.slice(7),
      '--attestation',
      'time',
      '-o',
      'sig',
    );
    await refused({ ...quote, attest: read('time'), signature: read('sig') }, /other than a quote/);
  });

  test.each([
    'sha256:0,1,2,3,4,7,8,9,11,12,15',
    'sha256:0,1,2,3,4,7,11',
    'sha1:0,1,2,3,4,7,8,9,11,12,14',
    'sha256:0,1,2,3,4,7,8,9,11,12,14+sha1:0',
  ])('a quote over %s is refused', async (list) => {
    await tpm.tool('quote', '-c', AK, '-l', list, '-q', binding.slice(7), '-m', 'msg', '-s', 'sig');
    await refused({ ...quote, attest: read('msg'), signature: read('sig') }, /does not cover/);
  });

  test.each(['key', 'attest', 'signature', 'pcrs'])(
    'every truncation, changed byte and addition in %s is a refusal',
    async (part) => {
      const whole = bytes(quote[part]);
      for (let at = 0; at < whole.length; at++) {
        await refused({ ...quote, [part]: whole.toString('base64', 0, at) }, /./);
        await refused({ ...quote, [part]: flip(quote[part], at) }, /./);
      }
      const longer = Buffer.concat([whole, Buffer.alloc(1)]).toString('base64');
      await refused({ ...quote, [part]: longer }, /./);
    },
  );

  test('any other value is a refusal', async () => {
    const garbled = fc
      .tuple(fc.constantFrom('key', 'attest', 'signature', 'pcrs'), fc.base64String())
      .map(([part, text]) => ({ ...quote, [part]: text }));
    await fc.assert(fc.asyncProperty(fc.oneof(fc.jsonValue(), garbled), (v) => refused(v, /./)));
    await refused({ ...quote, format: 2 }, /format/);
  });

  test('tpm2_checkquote agrees on valid and altered quotes', async () => {
    // It reads the plain values of only a few PCRs, and fails on its own quotes of the default set.
    const pcrs = [0, 1, 2, 3, 4, 7, 11];
    const { attester, checker } = await localTpm(
      await Home.open(scratch()),
      tpm.tcti,
      silentLog,
      pcrs,
    );
    const quote = await attester.attest(binding);
    const last = (part) => flip(quote[part], bytes(quote[part]).length - 1);
    const cases = [
      [quote, binding, true],
      [quote, bindingOf('next', claims), false],
      [{ ...quote, attest: last('attest') }, binding, false],
      [{ ...quote, signature: last('signature') }, binding, false],
      [{ ...quote, pcrs: last('pcrs') }, binding, false],
      [{ ...quote, attest: quote.attest.slice(0, 40) }, binding, false],
    ];
    const passes = (check) => check.then(() => true).catch(() => false);
    for (const [proof, over, valid] of cases) {
      for (const part of ['key', 'attest', 'signature', 'pcrs']) {
        writeFileSync(tpm.path(part), bytes(proof[part]));
      }
      const reference = tpm.tool(
        'checkquote',
        ...['-u', 'key', '-m', 'attest', '-s', 'signature', '-f', 'pcrs', '-g', 'sha256'],
        ...['-l', `sha256:${pcrs.join()}`, '-q', over.slice(7)],
      );
      const verdicts = await Promise.all([passes(reference), passes(checker.check(proof, over))]);
      expect(verdicts).toEqual([valid, valid]);
    }
  });

  test('a TPM that is down denies, and recovers', async () => {
    await tpm.stop();
    await expect(attester.attest(binding)).rejects.toMatchObject({
      code: 'unreachable',
      message: expect.stringContaining('Check --tpm'),
    });
    await tpm.start();
    await checker.check(await attester.attest(binding), binding);
  });

  test('an evicted key comes back, also when dead programs have left the TPM full', async () => {
    await tpm.tool('evictcontrol', '-C', '0x40000001', '-c', AK);
    for (let slot = 0; slot < 3; slot++) await tpm.tool('createprimary', '-G', 'ecc', '-c', 'left');
    await expect(tpm.tool('createprimary', '-G', 'ecc', '-c', 'left')).rejects.toThrow(/0x902/);
    await checker.check(await attester.attest(binding), binding);
  });

  test('six homes enrol and quote on one new TPM at once, and leave nothing loaded', async () => {
    const shared = await Swtpm.start({ certified: false });
    await Promise.all(
      Array.from({ length: 6 }, async (_, index) => {
        const own = await open(shared);
        const over = bindingOf(`nonce ${index}`, claims);
        await own.checker.check(await own.attester.attest(over), over);
      }),
    );
    for (const kind of ['transient', 'loaded-session', 'saved-session']) {
      expect((await shared.tool('getcap', `handles-${kind}`)).stdout).toBe('');
    }
  });
});
