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
    'Exits with 0 if servers can be confined, fully or partly, and with 4 if they cannot or the home cannot be written.';
  static override examples = ['<%= config.bin %> doctor', '<%= config.bin %> doctor --json'];

  static override flags = {
    config: valueFlag('FILE', "A gate's acle.yaml, whose limits the machine must fit."),
  };

  async run(): Promise<void> {
    const { flags } = await this.parse(Doctor);
    const { limits } = flags.config === undefined ? {} : await readConfig(flags.config);
    const { confinement, layers } = await diagnose();
    const home = await checkHome();
    const machine = [home, checkDescriptors(limits?.connections ?? DEFAULT_LIMITS.connections)];
    if (!this.json) [...layers, ...machine].forEach(printLayer);
    const data = { confinement, layers, machine };
    if (confinement === 'none') throw new AcleError('sandbox_unavailable', NO_SANDBOX, data);
    if (!home.works) throw new AcleError('unreachable', home.detail, data);
    this.report(data, () => print(`\nConfinement: ${confinement}`));
  }
}

function printLayer({ name, works, detail, fix }: Layer): void {
  const [colour, word] = works ? (['green', 'ok'] as const) : (['red', 'FAILED'] as const);
  process.stdout.write(paint(colour, word.padEnd(8), process.stdout));
  const lines = fix === undefined ? detail : `${detail}\n${fix}`;
  print(name.padEnd(12) + lines.replaceAll('\n', `\n${' '.repeat(20)}`));
}
