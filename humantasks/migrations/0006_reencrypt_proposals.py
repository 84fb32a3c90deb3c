from django.db import migrations

TRIGGER = """
DROP TRIGGER bide_proposal_unchanged ON bide_proposal;
CREATE TRIGGER bide_proposal_unchanged BEFORE UPDATE ON bide_proposal
FOR EACH ROW {when} EXECUTE FUNCTION bide_proposal_stays();
"""

# `bide reencrypt` must rewrite the ciphertext. The plan hash, which stays, still pins the values that run.
MORE_THAN_CIPHERTEXT = "WHEN (to_jsonb(OLD) - 'arguments' IS DISTINCT FROM to_jsonb(NEW) - 'arguments')"


class Migration(migrations.Migration):
    dependencies = [("humantasks", "0005_claim_keys_and_digest_key")]

    operations = [migrations.RunSQL(TRIGGER.format(when=MORE_THAN_CIPHERTEXT), TRIGGER.format(when=""))]
