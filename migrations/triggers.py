"""What makes the database itself refuse to change an event. It is part of the first format."""

from sqlalchemy import Connection

_REFUSE = "BEGIN SELECT RAISE(ABORT, 'events are immutable'); END"
_STATEMENTS = {
    "postgresql": [
        "CREATE FUNCTION events_refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE integrity_constraint_violation USING MESSAGE = 'events are immutable'; "
        "END $$",
        "CREATE TRIGGER events_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON events "
        "EXECUTE FUNCTION events_refuse()",
    ],
    "sqlite": [
        f"CREATE TRIGGER events_no_update BEFORE UPDATE ON events {_REFUSE}",
        f"CREATE TRIGGER events_no_delete BEFORE DELETE ON events {_REFUSE}",
        # INSERT OR REPLACE deletes a row without firing the trigger above.
        "CREATE TRIGGER events_no_replace BEFORE INSERT ON events WHEN EXISTS "
        f"(SELECT 1 FROM events WHERE position = NEW.position OR id = NEW.id) {_REFUSE}",
    ],
}


def refuse_changes_to_events(connection: Connection) -> None:
    for statement in _STATEMENTS[connection.dialect.name]:
        connection.exec_driver_sql(statement)
