import { readConfig } from '../../gate-runtime/process/config.js';
import { diagnose, type Layer } from '../authoring/doctor/diagnosis.js';
import { checkDescriptors, checkHome } from '../authoring/doctor/machine.js';
import { AcleError } from '../core/errors/errors.js';
import { DEFAULT_LIMITS } from '../core/mcp/limits.js';
import { AcleCommand } from '../ui/command.js';
import { valueFlag } from '../ui/flags/define.js';
import { paint, print } from '../ui/output.js';

const NO_SANDBOX =
  "Servers can't be confined here. Everything but confinement works with --unconfined.";

export default class Doctor extends AcleCommand {
  static override summary = 'Try the sandbox and the home, and say how to fix what is missing.';
  static override description =
    'Exits with 0 if servers can be confined, fully or partly, and with 4 if they cannot, the home cannot be written, or a check of --config fails.';
  static override examples = ['<%= config.bin %> doctor', '<%= config.bin %> doctor --json'];

  static override flags = {
    config: valueFlag(
      'FILE',
      "A gate's acle.yaml, whose manifests and policies must load, and whose limits the machine must fit.",
    ),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Doctor);
    const settings = flags.config === undefined ? undefined : await readConfig(flags.config);
    const { confinement, layers } = await diagnose();
    const home = await checkHome();
    const connections = settings?.limits?.connections ?? DEFAULT_LIMITS.connections;
    const machine = [home, checkDescriptors(connections)];
    const servers =
      settings && home.works
        ? await (await import('../authoring/doctor/servers.js')).checkServers(settings)
        : [];
    if (!this.json) [...layers, ...machine, ...servers].forEach(printLayer);
    const data = { confinement, layers, machine, ...(settings && { servers }) };
    if (confinement === 'none') throw new AcleError('sandbox_unavailable', NO_SANDBOX, data);
    if (!home.works) throw new AcleError('unreachable', home.detail, data);
    // Without --config nobody asked about a gate, and only a gate needs so many descriptors.
    const failed = settings && [...machine, ...servers].find(({ works }) => !works);
    if (failed) throw new AcleError('unreachable', failed.detail, data);
    this.report(data, () => print(`\nConfinement: ${confinement}`));
  }
}

function printLayer({ name, works, detail, fix }: Layer): void {
  const [colour, word] = works ? (['green', 'ok'] as const) : (['red', 'FAILED'] as const);
  process.stdout.write(paint(colour, word.padEnd(8), process.stdout));
  const lines = fix === undefined ? detail : `${detail}\n${fix}`;
  print(name.padEnd(12) + lines.replaceAll('\n', `\n${' '.repeat(20)}`));
}
