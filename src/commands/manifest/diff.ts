import { Args, Flags } from '@oclif/core';

import { AcleError } from '../../core/errors/errors.js';
import { compareManifests } from '../../core/manifest/changes.js';
import { resolveUnsigned } from '../../core/registry/pull.js';
import { Home } from '../../core/storage/home.js';
import { AcleCommand } from '../../ui/command.js';
import { proxyFlag } from '../../ui/flags/proxy.js';
import { optionalRegistry } from '../../ui/flags/registry.js';
import { showChanges } from '../../ui/manifest-views.js';

export default class Diff extends AcleCommand {
  static override summary = 'Show what a manifest newly asks for, widened permissions first.';
  static override description = 'It checks no signatures, and exits 3 if a permission is widened.';
  static override examples = [
    '<%= config.bin %> manifest diff old.json new.json',
    '<%= config.bin %> manifest diff com.example/files@1.2.0 files.json --fail-on change',
  ];
  static override args = {
    old: Args.string({ description: 'A file, or NAME@VERSION.', required: true }),
    new: Args.string({ description: 'A file, or NAME@VERSION.', required: true }),
  };
  static override flags = {
    'fail-on': Flags.option({
      options: ['widening', 'change', 'never'] as const,
      default: 'widening',
      description: 'When to exit 3.',
    })(),
    registry: optionalRegistry,
    ...proxyFlag,
  };

  async run(): Promise<void> {
    const { args, flags } = await this.parse(Diff);
    const before = await resolveUnsigned(args.old, flags.registry, () => Home.open());
    const after = await resolveUnsigned(args.new, flags.registry, () => Home.open());
    const changes = compareManifests(before.manifest, after.manifest);
    const widened = changes.some(({ effect }) => effect === 'widened');
    if (!this.json) showChanges(changes);
    if (widened && flags['fail-on'] !== 'never') {
      const message = `${args.new} asks for more than ${args.old}. Review what is widened.`;
      throw new AcleError('manifest_widened', message, { widened, changes });
    }
    if (changes.length > 0 && flags['fail-on'] === 'change') {
      const message = `${args.new} differs from ${args.old}. Review what changed.`;
      throw new AcleError('manifest_changed', message, { widened, changes });
    }
    this.report({ widened, changes }, () => undefined);
  }
}
