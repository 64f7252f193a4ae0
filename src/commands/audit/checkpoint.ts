import { latestCheckpoints } from '../../../gate-runtime/audit/history.js';
import { AcleError } from '../../core/errors/errors.js';
import { AcleCommand } from '../../ui/command.js';
import { auditFlags, chosenFolder } from '../../ui/flags/audit.js';
import { print } from '../../ui/output.js';

export default class Checkpoint extends AcleCommand {
  static override summary = "Print each audit chain's newest checkpoint, to keep elsewhere.";
  static override description = '"acle audit verify --checkpoint" then finds a cut or deleted log.';
  static override examples = ['<%= config.bin %> audit checkpoint > checkpoints.txt'];
  static override flags = auditFlags;

  async run(): Promise<void> {
    const { flags } = await this.parse(Checkpoint);
    const folder = await chosenFolder(flags.dir);
    const checkpoints = await latestCheckpoints(folder);
    if (checkpoints.length === 0) {
      const advice = "Run this with the gate's ACLE_HOME, or pass --dir.";
      throw new AcleError('input_unreadable', `There is no audit log in ${folder}. ${advice}`);
    }
    this.report({ checkpoints: checkpoints.map((jws) => ({ jws })) }, () => {
      for (const jws of checkpoints) print(jws);
    });
  }
}
