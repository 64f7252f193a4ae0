import { Flags } from '@oclif/core';

import { TpmAttester } from '../../core/attestation/tpm/attester.js';
import { readEkCertificate } from '../../core/attestation/tpm/certificate.js';
import { DEFAULT_PCRS, parsePcrs } from '../../core/attestation/tpm/pcrs.js';
import { accessTo, RemoteVerifier } from '../../core/signed-api/client.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { print, say, withProgress } from '../../ui/output.js';

export default class Enrol extends AcleCommand {
  static override summary = "Ask a separate Verifier to enrol this machine's TPM.";
  static override description =
    "Run it with the gate's ACLE_HOME, and again after an update changes the PCRs. It prints " +
    'an id for "acle verifier approve".';

  static override examples = [
    '<%= config.bin %> verifier enrol --verifier https://verifier.example.com --tpm device:/dev/tpmrm0',
  ];

  static override flags = {
    verifier: Flags.string({ description: 'The Verifier.', helpValue: 'URL', required: true }),
    tpm: Flags.string({ description: 'The TPM.', helpValue: 'TCTI', required: true }),
    'tpm-pcrs': valueFlag(
      'N,N…',
      `The PCRs to enrol. Give the gate the same. Default: ${DEFAULT_PCRS.join()}.`,
    ),
    'ek-certificate': valueFlag('F', "The TPM's EK certificate, if it is not in the chip."),
    'service-ca': valueFlag('F', "PEM certificates to trust for TLS, in place of the system's."),
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Enrol);
    const file = flags['ek-certificate'];
    const certificate = file === undefined ? undefined : await readEkCertificate(file);
    const tpm = new TpmAttester(flags.tpm, parsePcrs(flags['tpm-pcrs']), certificate);
    const place = { url: flags.verifier, ca: flags['service-ca'] };
    const access = await accessTo(await Home.open(), 'verifier', place, Date.now);
    const id = await withProgress('Enrolling', () => new RemoteVerifier(access).enrol(tpm));
    this.report({ id }, () => {
      print(id);
      say(`Now run "acle verifier approve ${id}" in the Verifier's home.`);
    });
  }
}
