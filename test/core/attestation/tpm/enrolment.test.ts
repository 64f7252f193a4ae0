import { X509Certificate } from 'node:crypto';
import { copyFileSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execa } from 'execa';
import { beforeAll, describe, expect, test, vi } from 'vitest';

import { TpmAttester } from '../../../../src/core/attestation/tpm/attester.js';
import {
  readCertificates,
  readEkCertificate,
} from '../../../../src/core/attestation/tpm/certificate.js';
import { tpmChecker } from '../../../../src/core/attestation/tpm/checker.js';
import { beginEnrolment } from '../../../../src/core/attestation/tpm/enrolment.js';
import { Enrolments } from '../../../../src/core/attestation/tpm/enrolment-file.js';
import { localTpm } from '../../../../src/core/attestation/tpm/local.js';
import { silentLog } from '../../../../src/core/errors/log.js';
import { digestBytes } from '../../../../src/core/json/digest.js';
import { Home } from '../../../../src/core/storage/home.js';
import { ROOT, scratch } from '../../../support/cli.js';
import { lacks } from '../../../support/programs.js';
import { Swtpm, TPM_PROGRAMS } from '../../../support/swtpm.js';

const binding = digestBytes('binding');
const overTheWire = (message) => JSON.parse(JSON.stringify(message));
const attests = async ({ attester, checker }) =>
  checker.check(await attester.attest(binding), binding);

describe.skipIf(lacks(...TPM_PROGRAMS, 'openssl'))('enrolment', () => {
  let tpm, other, attester, request, otherRequest, makers;
  const begin = (changes = {}, now = Date.now()) =>
    beginEnrolment(overTheWire({ ...request, ...changes }), makers, now);

  beforeAll(async () => {
    [tpm, other] = await Promise.all([Swtpm.start(), Swtpm.start()]);
    attester = new TpmAttester(tpm.tcti);
    request = await attester.requestEnrolment();
    otherRequest = await new TpmAttester(other.tcti).requestEnrolment();
    makers = await readCertificates(tpm.maker, 'makers');
  });

  test('three JSON messages enrol a certified TPM with a Verifier elsewhere', async () => {
    const pending = begin();
    const answer = await attester.answerEnrolment(overTheWire(pending.challenge));
    const enrolments = await Enrolments.open(await Home.open(scratch()));
    const ends = { attester, checker: tpmChecker(enrolments) };
    await expect(attests(ends)).rejects.toThrow(/not enrolled/);
    const enrolment = await enrolments.add('gate-1', pending.finish(overTheWire(answer)));
    expect(enrolment.maker).toBe('CN=swtpm-localca');
    await attests(ends);

    expect(() => begin().finish(answer)).toThrow(/lacks the secret/);
  });

  test('a certificate that is not in the chip is taken from a file, however it was saved', async () => {
    const bare = await Swtpm.start();
    await bare.tool('nvread', '-o', 'ek.der', '0x01C00002');
    await bare.tool('nvundefine', '-C', 'p', '0x01C00002');
    const der = readFileSync(bare.path('ek.der'));
    const pem = new X509Certificate(der).toString();
    const trusted = await readCertificates(bare.maker, 'makers');
    const enrol = async (saved?: string | Buffer) => {
      if (saved !== undefined) writeFileSync(bare.path('saved'), saved);
      const file = saved === undefined ? undefined : await readEkCertificate(bare.path('saved'));
      const it = new TpmAttester(bare.tcti, undefined, file);
      const pending = beginEnrolment(await it.requestEnrolment(), trusted, Date.now());
      return pending.finish(await it.answerEnrolment(pending.challenge)).maker;
    };
    await expect(enrol()).rejects.toThrow(/--ek-certificate/);
    const intel = JSON.stringify({ certificate: `${der.toString('base64url')}%3D` });
    const windows = Buffer.from(`\ufeff${pem.replaceAll('\n', '\r\n')}`, 'utf16le');
    for (const saved of [der, pem, windows, intel])
      expect(await enrol(saved)).toBe('CN=swtpm-localca');
    await expect(enrol('no certificate')).rejects.toThrow(/DER or PEM/);
    await expect(enrol(readFileSync(bare.maker))).rejects.toThrow(/another TPM's|not a trusted/);

    const home = await Home.open(scratch());
    copyFileSync(bare.maker, join(await home.folder('tpm'), 'makers.pem'));
    await expect(localTpm(home, bare.tcti, silentLog)).rejects.toThrow(/ek-certificate.pem/);
    writeFileSync(join(home.root, 'tpm', 'ek-certificate.pem'), pem);
    await attests(await localTpm(home, bare.tcti, silentLog));
  });

  test('a certificate must be there, trusted, current and for this key', () => {
    expect(() => begin({ certificate: undefined })).toThrow(/no readable EK certificate/);
    expect(() => begin({ certificate: request.certificate.slice(0, 400) })).toThrow(/no readable/);
    expect(() => begin(otherRequest)).toThrow(/not a trusted TPM maker/);
    expect(() => begin({ endorsementKey: otherRequest.endorsementKey })).toThrow(/another TPM's/);
    expect(() => begin({}, 0)).toThrow(/valid only from/);
    const altered = Buffer.from(request.certificate, 'base64');
    altered[altered.length - 1] ^= 1;
    expect(() => begin({ certificate: altered.toString('base64') })).toThrow(/not a trusted/);
  });

  test("a maker's certificate for another purpose is refused", async () => {
    await tpm.tool('readpublic', '-c', '0x81010001', '-f', 'pem', '-o', 'ek.pem');
    const issue = async (usage) => {
      writeFileSync(tpm.path('extensions'), `extendedKeyUsage=${usage}\n`);
      await execa({ cwd: tpm.folder })`openssl x509 -new -subj /CN=test -force_pubkey ek.pem
        -CA issuer.pem -CAkey issuer.key -extfile extensions -outform der -out made.der`;
      return { certificate: readFileSync(tpm.path('made.der'), 'base64') };
    };
    const [server, endorsement] = [await issue('serverAuth'), await issue('2.23.133.8.1')];
    expect(() => begin(server)).toThrow(/not an EK certificate/);
    expect(begin(endorsement).challenge.format).toBe(1);
  });

  test('a key outside the certified TPM cannot answer, on either TPM', async () => {
    const pending = begin({ attestationKey: otherRequest.attestationKey });
    const outsider = new TpmAttester(other.tcti);
    await expect(attester.answerEnrolment(pending.challenge)).rejects.toThrow(/activatecredential/);
    await expect(outsider.answerEnrolment(pending.challenge)).rejects.toThrow(/activatecredential/);
    const guess = await outsider.attest(binding);
    expect(() => pending.finish(guess)).toThrow(/lacks the secret/);
  });

  test.each([
    ['restricted', 16, /not a restricted signing key/],
    ['fixedTPM', 1, /can leave it/],
    ['fixedParent', 4, /can leave it/],
    ['sensitiveDataOrigin', 5, /not made in its TPM/],
  ])('a key that is not %s is not enrolled', (_, bit, reason) => {
    const key = Buffer.from(request.attestationKey, 'base64');
    key.writeUInt32BE(key.readUInt32BE(6) & ~(1 << bit), 6);
    expect(() => begin({ attestationKey: key.toString('base64') })).toThrow(reason);
  });

  test('malformed messages are refusals', async () => {
    expect(() => begin({ format: 2 })).toThrow(/request is malformed/);
    expect(() => begin({ endorsementKey: request.attestationKey })).toThrow(/standard RSA/);
    expect(() => begin().finish(null)).toThrow(/not in a form/);
    await expect(attester.answerEnrolment({})).rejects.toThrow(/challenge is malformed/);
  });

  test('a local TPM is enrolled once, and the log says so and what it is worth', async () => {
    const home = await Home.open(scratch());
    const log = { info: vi.fn(), warn: vi.fn() };
    await Promise.all([1, 2].map(async () => attests(await localTpm(home, tpm.tcti, log))));
    expect(log.info.mock.calls).toEqual([[expect.stringMatching(/^Enrolled.*No EK certificate/)]]);
    expect(log.warn).toHaveBeenCalledWith(expect.stringContaining('prove nothing about the host'));
    const [file] = readdirSync(join(home.root, 'tpm'));
    expect(statSync(join(home.root, 'tpm', file)).mode & 0o777).toBe(0o600);
  });

  test('makers.pem makes a local enrolment check the certificate', async () => {
    const home = await Home.open(scratch());
    const list = join(await home.folder('tpm'), 'makers.pem');
    const log = { info: vi.fn(), warn: vi.fn() };
    writeFileSync(list, '');
    await expect(localTpm(home, tpm.tcti, log)).rejects.toThrow(/PEM form/);
    copyFileSync(other.maker, list);
    await expect(localTpm(home, tpm.tcti, log)).rejects.toThrow(/not a trusted TPM maker/);
    const both = [other, tpm].map(({ maker }) => `# a maker\n${readFileSync(maker, 'utf8')}`);
    writeFileSync(list, `\ufeff${both.join('').replaceAll('\n', '\r\n')}`);
    await attests(await localTpm(home, tpm.tcti, log));
    expect(log.info).toHaveBeenCalledWith(expect.stringContaining('from "CN=swtpm-localca"'));
  });

  test('new PCR values become the reference only once the enrolment is deleted', async () => {
    const home = await Home.open(scratch());
    const running = await localTpm(home, tpm.tcti, silentLog);
    await tpm.tool('pcrextend', `7:sha256=${'1'.repeat(64)}`);
    for (const tcti of [tpm.tcti, tpm.tcti.replace('/socket', '/./socket')]) {
      await expect(attests(await localTpm(home, tcti, silentLog))).rejects.toThrow(/^PCR 7/);
    }
    const { message } = await attests(running).catch((error) => error);
    rmSync(join(home.root, /delete (\S+)/.exec(message)[1]));
    await expect(attests(running)).rejects.toThrow(/not enrolled/);
    await attests(await localTpm(home, tpm.tcti, silentLog));
  });

  test('another TPM at an enrolled TCTI is refused, even one that is enrolled elsewhere', async () => {
    const home = await Home.open(scratch());
    await localTpm(home, tpm.tcti, silentLog);
    await localTpm(home, other.tcti, silentLog);
    await other.start(tpm);
    const restarted = await localTpm(home, tpm.tcti, silentLog);
    await expect(attests(restarted)).rejects.toThrow(/not enrolled. If the TPM was replaced/);
  });

  test('a wrong --tpm names the flag', async () => {
    const home = await Home.open(scratch());
    await expect(localTpm(home, '/dev/tpmrm0', silentLog)).rejects.toMatchObject({ code: 'usage' });
    const missing = `swtpm:path=${join(scratch(), 'none')}`;
    await expect(localTpm(home, missing, silentLog)).rejects.toThrow(/Check --tpm/);
  });
});

describe('the stored formats', () => {
  const vector = (name) => readFileSync(join(ROOT, 'test/vectors/tpm', name), 'utf8');

  async function check(edit = (text) => text) {
    const { id, binding, quote } = JSON.parse(vector('quote-1.json'));
    const enrolments = await Enrolments.open(await Home.open(scratch()));
    writeFileSync(join(enrolments.folder, `${id}.json`), edit(vector('enrolment-1.json')));
    return tpmChecker(enrolments).check(quote, binding);
  }

  test('a format 1 enrolment accepts a format 1 quote, with no TPM', async () => {
    await expect(check()).resolves.toEqual({ simulatedTpm: true });
  });

  test("a TPM that measured a boot, and has another maker than swtpm's, is no simulator", async () => {
    const hardware = check((text) => text.replace('swtpm-localca', 'Infineon'));
    await expect(hardware).resolves.toEqual({ simulatedTpm: false });
  });

  test('a format 2 enrolment opens whole', async () => {
    const enrolments = await Enrolments.open(await Home.open(scratch()));
    writeFileSync(join(enrolments.folder, 'id.json'), vector('enrolment-2.json'));
    expect(await enrolments.get('id')).toEqual(JSON.parse(vector('enrolment-2.json')));
  });

  test('a newer enrolment, or one that lacks a PCR, is refused', async () => {
    await expect(check((text) => text.replace('"format": 1', '"format": 3'))).rejects.toThrow(
      /newer/,
    );
    await expect(check((text) => text.replace(/"7": .*/, ''))).rejects.toThrow(/damaged/);
  });
});
