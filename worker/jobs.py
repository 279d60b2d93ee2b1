"""What can be done with jobs: the one object that the API and the worker are both built on."""

from compiler_core.settings import Settings
from worker.broker import make_celery, publish
from worker.config import Config
from worker.database import open_database
from worker.files import FileStore, job_folder
from worker.records import Records
from worker.tables import Job, StoredFile


class Jobs:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._engine = open_database(config)
        self.records = Records(self._engine, config)
        self.files = FileStore(config)
        self.celery = make_celery(config)

    def submit(
        self, job_id: str, settings: Settings, model: StoredFile, samples: StoredFile | None
    ) -> Job:
        """The files are already stored, under `job_folder(job_id)`."""
        said = settings.model_dump(mode="json", exclude_unset=True)
        job = self.records.create(job_id, said, model, samples)
        self.publish(job_id)
        return job

    def publish(self, job_id: str) -> None:
        publish(self.celery, job_id)

    def delete(self, job_id: str) -> bool:
        """A worker that is running the job finds its lease gone, and stops."""
        existed = self.records.delete(job_id)
        if existed:
            self.files.remove_folder(job_folder(job_id))
        return existed

    def close(self) -> None:
        self.celery.close()
        self._engine.dispose()
