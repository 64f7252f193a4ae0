import { join } from 'node:path';

import { Flags } from '@oclif/core';

import { parseListenAddress } from '../../core/http/listen.js';
import { checkNamespace, trustedSigners } from '../../core/manifest/trust.js';
import { parseUrl } from '../../core/registry/http.js';
import { RegistryStore } from '../../core/registry/store.js';
import { Home } from '../../core/storage/home.js';
import { serveRegistry } from '../../services/registry/server.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { trustedRootFlag, trustedRootFrom } from '../../ui/flags/signer.js';
import { print, terminalLog } from '../../ui/output.js';
import { stopSignal } from '../../ui/signals.js';

export default class Serve extends AcleCommand {
  static override summary = 'Host a registry of signed manifests, with pages for a browser.';
  static override description =
    'Anyone who can reach it may publish, and a name belongs to its first signer, unless you ' +
    'restrict that. It speaks plain HTTP: beyond one machine, put it behind a TLS proxy.';
  static override examples = [
    '<%= config.bin %> registry serve --listen 127.0.0.1:8080',
    "<%= config.bin %> registry serve --namespace 'com.example/*' --trusted-only",
  ];
  static override flags = {
    listen: Flags.string({
      description: 'Where to listen.',
      helpValue: 'HOST:PORT',
      default: '127.0.0.1:0',
    }),
    'public-url': valueFlag(
      'URL',
      'The URL that the pages give for this registry. Default: the one asked for.',
    ),
    database: valueFlag('FILE', 'The SQLite file. The default is in the home.'),
    namespace: Flags.string({ description: 'Take only these names.', multiple: true }),
    'trusted-only': Flags.boolean({
      description: 'Take only the signers of "acle trust list", each for its namespace.',
      exclusive: ['trusted-root'],
    }),
    ...trustedRootFlag,
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Serve);
    const [home, address] = [await Home.open(), parseListenAddress(flags.listen)];
    const { 'public-url': typed } = flags;
    const publicUrl = typed && parseUrl(typed, '--public-url').href.replace(/\/$/, '');
    const { namespace: namespaces = [] } = flags;
    namespaces.forEach(checkNamespace);
    const signers = flags['trusted-only'] ? () => trustedSigners(home) : undefined;
    const rules = { namespaces, signers, trustedRoot: await trustedRootFrom(flags) };
    const store = await RegistryStore.open(
      flags.database ?? join(await home.folder('registry'), 'registry.db'),
    );
    try {
      const registry = await serveRegistry(store, rules, address, terminalLog, publicUrl);
      const stopped = stopSignal();
      this.report({ url: registry.url }, () => print(registry.url));
      await stopped;
      registry.close();
    } finally {
      store.close();
    }
  }
}
