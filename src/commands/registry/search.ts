import { Args, Flags } from '@oclif/core';

import { normaliseEndpoint } from '../../core/manifest/endpoint.js';
import { RegistryClient } from '../../core/registry/client.js';
import { searchRegistry } from '../../core/registry/search.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { valueFlag } from '../../ui/flags/define.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { requiredRegistry } from '../../ui/flags/registry.js';
import { showHit } from '../../ui/manifest-views.js';
import { say, withProgress } from '../../ui/output.js';

export default class Search extends AcleCommand {
  static override summary = 'Find servers, with their signers, risks, endpoints and lint findings.';
  static override examples = [
    '<%= config.bin %> registry search files --registry https://registry.example',
    '<%= config.bin %> registry search fx --risk medium --clean --registry https://registry.example',
  ];
  static override args = { text: Args.string({ description: 'A part of the name.' }) };
  static override flags = {
    registry: requiredRegistry,
    ...proxyFlag,
    signer: Flags.string({ description: 'Only signers whose identity or fingerprint holds this.' }),
    risk: Flags.option({
      options: ['low', 'medium', 'high'] as const,
      description: 'Only servers with no tool above this risk.',
    })(),
    endpoint: valueFlag('HOST:PORT', 'Only servers that may contact this.'),
    clean: Flags.boolean({ description: 'Only manifests with no lint findings.' }),
    limit: Flags.integer({ description: 'The most results to show.', default: 50, min: 1 }),
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Search);
    const filters = { ...flags, endpoint: flags.endpoint && normaliseEndpoint(flags.endpoint) };
    const [registry, home] = [new RegistryClient(flags.registry), await Home.open()];
    const { hits, more } = await withProgress('Searching', () =>
      searchRegistry(registry, args.text ?? '', filters, home),
    );
    this.report({ servers: hits, more }, () => {
      hits.forEach(showHit);
      if (more) say('There are more. Narrow the search, or raise --limit.');
      say(
        hits.length > 0
          ? 'This is the registry\'s word. "acle manifest accept" checks it.'
          : 'Nothing matches.',
      );
    });
  }
}
